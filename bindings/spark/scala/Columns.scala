package org.apache.spark.sql.blockd

import scala.collection.mutable.ArrayBuilder
import scala.jdk.CollectionConverters._

import org.apache.arrow.vector.{FieldVector, VectorSchemaRoot}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{GenericInternalRow, SpecializedGetters}
import org.apache.spark.sql.execution.arrow.ArrowWriter
import org.apache.spark.sql.types.StructField
import org.apache.spark.sql.util.ArrowUtils

/** Gathers one column of a batch in Arrow's layout, outside the heap. */
private[blockd] abstract class Column {
  def set(at: Int, row: SpecializedGetters, ordinal: Int): Unit

  /** How many bytes it holds beyond what each row takes anyway. */
  def extraBytes: Long = 0

  /** Adds the batch to a layout. Its memory stays as it is until `reset`. */
  def describe(rows: Int, layout: ArrayBuilder[Long]): Unit
  def reset(): Unit
  def close(): Unit
}

private[blockd] object Column {
  def apply(field: StructField, maxRows: Int): Column =
    Direct.maker(field.dataType).fold[Column](new General(field))(_(maxRows))
}

/** Spark's own writer, which knows every type and is several times slower than the others. */
private final class General(field: StructField) extends Column {
  private val allocator = ArrowUtils.rootAllocator.newChildAllocator("blockd", 0, Long.MaxValue)
  private val vector = Schemas.toArrow(field).createVector(allocator)
  private val writer = ArrowWriter.create(VectorSchemaRoot.of(vector))
  private val cell = new GenericInternalRow(1)
  private val get = InternalRow.getAccessor(field.dataType)

  def set(at: Int, row: SpecializedGetters, ordinal: Int): Unit = {
    cell.update(0, get(row, ordinal))
    writer.write(cell)
  }

  override def extraBytes: Long = allocator.getAllocatedMemory

  def describe(rows: Int, layout: ArrayBuilder[Long]): Unit = {
    def add(vector: FieldVector): Unit = {
      layout += vector.getValueCount += vector.getNullCount
      vector.getFieldBuffers.forEach(buffer => layout += buffer.memoryAddress += buffer.readableBytes)
      vector.getChildrenFromFields.asScala.foreach(add)
    }
    writer.finish()
    add(vector)
  }

  def reset(): Unit = {
    writer.reset()
    // Its size says when a batch is full, so a large one must not leave it large.
    if (extraBytes > Feed.MaxBytes / 8) {
      vector.clear()
      vector.setInitialCapacity(1024)
      vector.allocateNew()
    }
  }

  def close(): Unit = {
    vector.close()
    allocator.close()
  }
}
