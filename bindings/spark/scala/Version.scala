package org.apache.spark.sql.blockd

import scala.jdk.CollectionConverters._
import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.types.StructType

/** What tasks may do with a version. Spark sends it anew with each stage, even of an old query. */
private[blockd] final class State(@volatile var isStored: Boolean, @volatile var mayCompute: Boolean) extends Serializable

/** One set of a DataFrame's partitions in the store. It lasts as long as this object does. */
private[blockd] final class Version(
    val source: RDD[AnyRef], schema: StructType, label: String, level: String, val isRepeatable: Boolean) {
  private val created = Native.ask(
    "create", "daemon" -> Native.daemon, "label" -> label, "partitions" -> source.getNumPartitions, "level" -> level)
  private val handle = created.get("handle").asLong
  private var keeper = 0L
  /** Where each partition was, and until when that is taken to hold. */
  @volatile private var lastSeen = (IndexedSeq.empty[JsonNode], System.nanoTime)
  var isClosed = false
  Handles.keepWhile(this, source.context, handle)

  val part: Int => String = Version.parts(created.get("id").asText)
  val state = new State(true, isRepeatable)

  /** Also tells the daemon of this version again, if it has been wiped. */
  private def locate(): IndexedSeq[JsonNode] = Native.ask("locate", "handle" -> handle).elements.asScala.toIndexedSeq

  /** Its size, if every partition is stored. */
  def wholeSize(): Option[Long] =
    Option.when(state.isStored)(locate()).filterNot(_.exists(_.isNull)).map(_.map(_.get("size").asLong).sum)

  def isWhole: Boolean = wholeSize().nonEmpty

  /** The scheduler asks this of each partition in turn, so one answer serves for ten times as long as it took. */
  def hosts(number: Int): Seq[String] = {
    val start = System.nanoTime
    if (start - lastSeen._2 >= 0) {
      // A failure here would end the job. Its tasks wait for their daemons.
      val places = Try(locate()).getOrElse(IndexedSeq.empty)
      lastSeen = (places, start + 11 * (System.nanoTime - start))
    }
    lastSeen._1.lift(number).fold(Seq.empty[String])(Version.hosts)
  }

  /** Gives a handle. No partition is dropped to make room until that is closed. */
  def pin(): Long = Native.ask("pin", "handle" -> handle).asLong

  /** Stores every partition now, and keeps them all. */
  def fill(): Unit = {
    if (keeper == 0) {
      keeper = pin()
      Handles.keepWhile(this, source.context, keeper)
    }
    Feed.writeAll(source, schema, part)
  }

  def publish(name: String, onlyOver: Option[String] = None): Unit = {
    Native.ask("publish", "handle" -> handle, "name" -> name, "only_over" -> onlyOver)
    // They go when the name is given to something else, which suits only those that can be made again.
    if (isRepeatable) Handles.close(keeper)
  }

  def unpersist(): Unit = {
    state.isStored = false
    state.mayCompute = true
    Handles.close(keeper)
    Native.ask("unpersist", "handle" -> handle)
  }

  /** What has a name stays. */
  def close(): Unit = {
    isClosed = true
    state.isStored = false
    Seq(keeper, handle).foreach(Handles.close)
  }
}

private[blockd] object Version {
  private def parts(id: String): Int => String =
    number => Native.json(Map("kind" -> "dataset", "id" -> id, "number" -> number))

  def hosts(place: JsonNode): Seq[String] =
    place.path("daemons").elements.asScala.map(_.asText).toSeq
      .map(address => address.take(address.lastIndexOf(':')).stripPrefix("[").stripSuffix("]"))
}
