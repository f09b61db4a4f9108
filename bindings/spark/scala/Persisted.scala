package org.apache.spark.sql.blockd

import scala.collection.mutable

import org.apache.spark.{NarrowDependency, OneToOneDependency, Partition, TaskContext}
import org.apache.spark.rdd.{DeterministicLevel, RDD}
import org.apache.spark.shuffle.FetchFailedException
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.analysis.MultiInstanceRelation
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.planning.PhysicalOperation
import org.apache.spark.sql.catalyst.plans.logical.{LeafNode, LocalLimit, LogicalPlan, Sample, Statistics}
import org.apache.spark.sql.classic.SparkSession
import org.apache.spark.sql.execution.{ColumnarToRowExec, LeafExecNode, SparkPlan, SparkStrategy}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.vectorized.ColumnarBatch

/** A persisted DataFrame: its plan, and the version of it that the store has. */
private[blockd] final class Persisted(val spark: SparkSession, plan: LogicalPlan, val level: String, name: Option[String]) {
  private var version: Option[Version] = None
  private var isNamed = false
  private var isPersisted = true
  @volatile private var size: Option[Long] = None

  override def toString: String = s"blockd ${name.fold("")(name => s"$name ")}at $level"

  def statistics: Statistics =
    size.fold(Statistics(spark.sessionState.executePlan(plan).optimizedPlan.stats.sizeInBytes))(Statistics(_))

  /** If not, a partition that is computed again may not fit the others. */
  private def isRepeatable(source: RDD[_]): Boolean =
    plan.deterministic && source.outputDeterministicLevel != DeterministicLevel.INDETERMINATE &&
      !plan.exists(step => step.isInstanceOf[Sample] || step.isInstanceOf[LocalLimit])

  /** The version to read. One that has a name or cannot be repeated is filled first. */
  def prepare(): Version = synchronized {
    def isWhole(version: Version) = version.locate().forall(_.nonEmpty)
    if (isPersisted && version.exists(old => !isRepeatable(old.source) && !isWhole(old))) {
      version.foreach(_.close())
      version = None
      isNamed = false
    }
    val current = version.getOrElse(new Version(Feed.source(spark, plan), plan.schema, s"Spark ${plan.nodeName}", level))
    val needsName = name.nonEmpty && !isNamed
    if (!isPersisted) {
      if (version.isEmpty) current.unpersist()
    } else if (needsName || (version.isEmpty && !isRepeatable(current.source))) {
      try current.fill() catch {
        case failure: Throwable =>
          current.close()
          version = None
          throw failure
      }
      name.foreach(current.publish)
      isNamed = true
    }
    version = Some(current)
    current
  }

  def scan(columns: Seq[Int]): RDD[ColumnarBatch] = synchronized {
    val current = prepare()
    val pin = Option.when(Persisted.hasShuffle(current.source))(current.pin())
    val places = current.locate()
    val isWhole = places.forall(_.nonEmpty)
    if (isWhole) size = Some(places.flatten.map(_._2).sum)
    // With the source as a parent, Spark would run its lost shuffles again though nothing needs them.
    val standsAlone = isWhole && pin.nonEmpty
    pin.foreach(if (standsAlone) Handles.keepForQuery(spark.sparkContext, _) else Native.close)
    val hosts = places.map(_.fold(Seq.empty[String])(_._1))
    new ReadThrough(current, plan.schema, columns, hosts, standsAlone, !isPersisted || isRepeatable(current.source))
  }

  def unpersist(): Unit = synchronized {
    isPersisted = false
    version.foreach(_.unpersist())
  }
}

private object Persisted {
  def hasShuffle(rdd: RDD[_]): Boolean = {
    val (unvisited, seen) = (mutable.Stack[RDD[_]](rdd), mutable.Set.empty[Int])
    while (unvisited.nonEmpty) {
      val dependencies = unvisited.pop().dependencies
      if (!dependencies.forall(_.isInstanceOf[NarrowDependency[_]])) return true
      unvisited.pushAll(dependencies.map(_.rdd).filter(parent => seen.add(parent.id)))
    }
    false
  }
}

private final case class Piece(index: Int, ofSource: Partition) extends Partition

/** Maps each partition from the store. On a miss it runs the source's own lineage, and stores that. */
private final class ReadThrough(
    @transient private val version: Version,
    schema: StructType,
    columns: Seq[Int],
    @transient private val hosts: IndexedSeq[Seq[String]],
    standsAlone: Boolean,
    mayCompute: Boolean
) extends RDD[ColumnarBatch](version.source.context, if (standsAlone) Nil else Seq(new OneToOneDependency(version.source))) {
  private val (source, part) = (version.source, version.part)

  protected def getPartitions: Array[Partition] = source.partitions.map(own => Piece(own.index, own))

  override protected def getPreferredLocations(piece: Partition): Seq[String] = hosts(piece.index)

  def compute(piece: Partition, task: TaskContext): Iterator[ColumnarBatch] = {
    val chosen = StructType(columns.map(schema(_)))
    def open() = Batches.open(part(piece.index), columns, chosen)
    def items = source.iterator(piece.asInstanceOf[Piece].ofSource, task)
    def lost() = new BlockdException("Lost", s"partition ${piece.index} was lost after this query was planned. Build the query again.")
    def store(): Unit =
      try Native.write(Native.here(part(piece.index)), Schemas.serialize(schema), new Feed(schema, items, () => ()))
      catch {
        case refusal: BlockdException if refusal.kind == "StoreFull" =>
        // The scheduler knows of no shuffle behind this task, and could not handle its failure.
        case _: FetchFailedException if standsAlone =>
          task.setFetchFailed(null)
          throw lost()
      }
    open().orElse {
      if (!mayCompute) throw lost()
      store()
      open()
    }.getOrElse {
      if (standsAlone) throw lost()
      val feed = new Feed(schema, items, () => ())
      new Batches(schema, () => feed.nextLayout(), () => ())
        .map(batch => new ColumnarBatch(columns.map(batch.column).toArray, batch.numRows))
    }
  }
}

private[blockd] final case class PersistedRelation(output: Seq[Attribute], persisted: Persisted)
    extends LeafNode with MultiInstanceRelation {
  def newInstance(): LogicalPlan = copy(output = output.map(_.newInstance()))
  override def computeStats(): Statistics = persisted.statistics
}

private final case class BlockdScanExec(output: Seq[Attribute], columns: Seq[Int], @transient persisted: Persisted)
    extends LeafExecNode {
  override lazy val metrics: Map[String, SQLMetric] =
    Map("numOutputRows" -> SQLMetrics.createMetric(sparkContext, "number of output rows"))

  override def supportsColumnar: Boolean = true

  override protected def doExecuteColumnar(): RDD[ColumnarBatch] = {
    val rows = longMetric("numOutputRows")
    persisted.scan(columns).map { batch =>
      rows += batch.numRows
      batch
    }
  }

  protected def doExecute(): RDD[InternalRow] = ColumnarToRowExec(this).execute()
}

private[blockd] object PersistedStrategy extends SparkStrategy {
  def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case PhysicalOperation(projects, filters, PersistedRelation(output, persisted)) =>
      def scan(chosen: Seq[Attribute]) =
        BlockdScanExec(chosen, chosen.map(column => output.indexWhere(_.exprId == column.exprId)), persisted)
      Seq(persisted.spark.sessionState.planner.pruneFilterProject(projects, filters, identity, scan))
    case _ => Nil
  }
}
