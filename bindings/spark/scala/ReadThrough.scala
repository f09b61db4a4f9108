package org.apache.spark.sql.blockd

import scala.collection.mutable

import org.apache.spark.{Dependency, NarrowDependency, OneToOneDependency, Partition, TaskContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.shuffle.FetchFailedException
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.vectorized.ColumnarBatch

private final case class Piece(index: Int, ofSource: Partition) extends Partition

/**
 * Maps each partition from the store. On a miss it runs the source's own lineage, and stores that.
 * One that `standsAlone` hides the source from the scheduler.
 */
private[blockd] final class ReadThrough(
    @transient private val version: Version,
    schema: StructType,
    columns: Seq[Int],
    private val standsAlone: Boolean
) extends RDD[ColumnarBatch](version.source.context, if (standsAlone) Nil else Seq(new OneToOneDependency(version.source))) {
  private val (source, part, state) = (version.source, version.part, version.state)
  private val selection = new Selection(schema, columns)

  protected def getPartitions: Array[Partition] = source.partitions.map(own => Piece(own.index, own))

  override protected def getPreferredLocations(piece: Partition): Seq[String] = version.hosts(piece.index)

  def compute(piece: Partition, task: TaskContext): Iterator[ColumnarBatch] = {
    def open() = if (state.isStored) selection.open(part(piece.index)) else None
    def newFeed() = new Feed(schema, source.iterator(piece.asInstanceOf[Piece].ofSource, task), () => ())
    def lost() = new BlockdException("Lost",
      s"""partition ${piece.index} was lost after this query was planned. Build the query again, as select("*") does.""")
    // The scheduler knows of no shuffle behind a task that stands alone, and could not handle its failure.
    def computing[T](work: => T): T =
      try work catch {
        case _: FetchFailedException if standsAlone =>
          task.setFetchFailed(null)
          throw lost()
      }
    open().orElse {
      if (!state.mayCompute) throw lost()
      try if (state.isStored) computing(newFeed().writeTo(part(piece.index)))
      catch { case refusal: BlockdException if refusal.kind == "StoreFull" => }
      open()
    }.getOrElse {
      val feed = newFeed()
      new Batches(schema, () => computing(feed.nextLayout()), () => feed.close())
        .map(batch => new ColumnarBatch(columns.map(batch.column).toArray, batch.numRows))
    }
  }
}

private[blockd] object ReadThrough {
  def hasShuffle(rdd: RDD[_]): Boolean = lineage(rdd, _ => true).exists(_.dependencies.exists(isWide))

  /** Whether it reads a DataFrame that has lost blocks since, and whose shuffles it cannot run again. */
  def isCutOff(rdd: RDD[_]): Boolean = {
    def isNeeded(ancestor: RDD[_]) = ancestor match {
      case read: ReadThrough => !read.version.isWhole
      case _ => true
    }
    lineage(rdd, isNeeded).exists {
      case read: ReadThrough => read.standsAlone
      case _ => false
    }
  }

  private def isWide(dependency: Dependency[_]) = !dependency.isInstanceOf[NarrowDependency[_]]

  /** An RDD and its ancestors, without those that are not `wanted` or lie behind one. */
  private def lineage(rdd: RDD[_], wanted: RDD[_] => Boolean): Seq[RDD[_]] = {
    val (unvisited, seen, found) = (mutable.Stack[RDD[_]](rdd), mutable.Set.empty[Int], Seq.newBuilder[RDD[_]])
    while (unvisited.nonEmpty) {
      val next = unvisited.pop()
      if (seen.add(next.id) && wanted(next)) {
        found += next
        next.dependencies.foreach(dependency => unvisited.push(dependency.rdd))
      }
    }
    found.result()
  }
}
