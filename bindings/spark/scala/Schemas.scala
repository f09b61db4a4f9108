package org.apache.spark.sql.blockd

import java.io.{ByteArrayInputStream, ByteArrayOutputStream}
import java.nio.channels.Channels

import scala.jdk.CollectionConverters._
import scala.util.Try
import scala.util.control.NonFatal

import org.apache.arrow.vector.ipc.{ReadChannel, WriteChannel}
import org.apache.arrow.vector.ipc.message.MessageSerializer
import org.apache.arrow.vector.types.pojo.{Field, Schema}
import org.apache.spark.sql.types.{DataType, StructField, StructType}
import org.apache.spark.sql.util.ArrowUtils

/** Spark's schemas as Arrow's, and back. */
private[blockd] object Schemas {

  /** Keeps what Arrow has no word for, such as a collation or a user-defined type. */
  private val SparkType = "blockd:spark"

  def toArrow(field: StructField): Field =
    try {
      val one = StructType(Seq(field))
      ArrowUtils.toArrowSchema(one, "UTC", true, false).getFields.get(0)
    } catch {
      case NonFatal(cause) =>
        val what = s"""the column "${field.name}" of type ${field.dataType.sql}"""
        throw new BlockdException("Invalid", s"cannot store $what: ${cause.getMessage}")
    }

  /** Spark cannot read such columns from any source. */
  def checkNames(schema: StructType): Unit =
    for (name <- schema.names.diff(schema.names.distinct).headOption) {
      throw new BlockdException("Invalid", s"""two columns have the name "$name". Rename or drop one.""")
    }

  def serialize(schema: StructType): Array[Byte] = {
    val arrow = new Schema(schema.map(toArrow).asJava, Map(SparkType -> schema.json).asJava)
    val out = new ByteArrayOutputStream
    MessageSerializer.serialize(new WriteChannel(Channels.newChannel(out)), arrow)
    out.toByteArray
  }

  def deserialize(bytes: Array[Byte]): StructType = {
    val channel = new ReadChannel(Channels.newChannel(new ByteArrayInputStream(bytes)))
    val arrow = MessageSerializer.deserializeSchema(channel)
    val plain = ArrowUtils.fromArrowSchema(arrow)
    checkNames(plain)
    // Another library may have changed the columns and kept the note.
    Try(DataType.fromJson(arrow.getCustomMetadata.get(SparkType)).asInstanceOf[StructType])
      .filter(noted => ArrowUtils.fromArrowSchema(new Schema(noted.map(toArrow).asJava)) == plain)
      .getOrElse(plain)
  }
}
