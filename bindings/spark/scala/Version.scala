package org.apache.spark.sql.blockd

import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.types.StructType

/** One set of a DataFrame's partitions in the store. It lasts as long as this object does. */
private[blockd] final class Version(val source: RDD[AnyRef], schema: StructType, label: String, level: String) {
  private val created = Native.ask(
    "create", "daemon" -> Native.daemon, "label" -> label, "partitions" -> source.getNumPartitions, "level" -> level)
  private val handle = created.get("handle").asLong
  private var keeper = 0L
  Handles.keepWhile(this, source.context, handle)

  val part: Int => String = Version.parts(created.get("id").asText)

  /** For each partition that is stored, the hosts that hold it and its size. */
  def locate(): IndexedSeq[Option[(Seq[String], Long)]] =
    Native.ask("locate", "handle" -> handle).elements.asScala.toIndexedSeq.map { place =>
      Option.unless(place.isNull)((Version.hosts(place), place.get("size").asLong))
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

  def publish(name: String): Unit = {
    Native.ask("publish", "handle" -> handle, "name" -> name)
    // The name keeps them from here on.
    Handles.close(keeper)
  }

  def unpersist(): Unit = {
    Handles.close(keeper)
    Native.ask("unpersist", "handle" -> handle)
  }

  /** What has a name stays. */
  def close(): Unit = Seq(keeper, handle).foreach(Handles.close)
}

private[blockd] object Version {
  private def parts(id: String): Int => String =
    number => Native.json(Map("kind" -> "dataset", "id" -> id, "number" -> number))

  def hosts(place: JsonNode): Seq[String] =
    place.path("daemons").elements.asScala.map(_.asText).toSeq
      .map(address => address.take(address.lastIndexOf(':')).stripPrefix("[").stripSuffix("]"))
}
