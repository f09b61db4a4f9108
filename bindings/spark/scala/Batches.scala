package org.apache.spark.sql.blockd

import java.nio.LongBuffer

import scala.collection.mutable.ArrayBuffer
import scala.jdk.CollectionConverters._

import org.apache.arrow.memory.{ArrowBuf, ReferenceManager}
import org.apache.arrow.vector.{FieldVector, TypeLayout}
import org.apache.arrow.vector.ipc.message.ArrowFieldNode
import org.apache.spark.TaskContext
import org.apache.spark.sql.types.{StructField, StructType}
import org.apache.spark.sql.util.ArrowUtils
import org.apache.spark.sql.vectorized.{ArrowColumnVector, ColumnarBatch, ColumnVector}

/** Batches over the memory that layouts point to. Each is valid until the next is asked for. */
private[blockd] final class Batches(schema: StructType, nextLayout: () => Array[Long], release: () => Unit)
    extends Iterator[ColumnarBatch] {
  private val rare = schema.fields.map(field => Option.unless(Mapped.reads(field.dataType))(new Rare(field)))
  private var layout: Array[Long] = _
  private var hasMore = true
  private val loan = new Loan(() => {
    rare.flatten.foreach(_.close())
    release()
  })
  TaskContext.get.addTaskCompletionListener[Unit](_ => close())

  def hasNext: Boolean = {
    if (hasMore) loan.renew()
    if (hasMore && layout == null) {
      layout = nextLayout()
      hasMore = layout != null
      if (!hasMore) close()
    }
    hasMore
  }

  def next(): ColumnarBatch = {
    if (!hasNext) throw new NoSuchElementException
    val words = LongBuffer.wrap(layout)
    layout = null
    val rows = words.get().toInt
    val columns = Array.tabulate[ColumnVector](rare.length) { at =>
      rare(at).fold[ColumnVector](new Mapped(schema(at).dataType, words))(_.next(words))
    }
    new ColumnarBatch(columns, rows)
  }

  def close(): Unit = loan.end()
}

/** Some columns of a table, as the driver tells its tasks of them. */
private[blockd] final class Selection(all: StructType, columns: Seq[Int]) extends Serializable {
  val schema: StructType = StructType(columns.map(all(_)))
  private val (places, inArrow) = (Native.json(columns), Schemas.serialize(schema))

  /** Those of a partition, unless it is not stored. */
  def open(part: String): Option[Batches] =
    Some(Native.open(Native.here(part), places, inArrow))
      .filter(_ != 0)
      .map(scan => new Batches(schema, () => Native.next(scan), () => Native.close(scan)))
}

/** A column of a type that only Spark's own accessors can read. */
private final class Rare(field: StructField) {
  private val allocator = ArrowUtils.rootAllocator.newChildAllocator("blockd", 0, Long.MaxValue)
  private val vector = Schemas.toArrow(field).createVector(allocator)

  def next(layout: LongBuffer): ColumnVector = {
    load(vector, layout)
    new Lent(new ArrowColumnVector(vector))
  }

  private def load(vector: FieldVector, layout: LongBuffer): Unit = {
    val node = new ArrowFieldNode(layout.get(), layout.get())
    val buffers = ArrayBuffer.fill(TypeLayout.getTypeBufferCount(vector.getField.getType)) {
      val (address, size) = (layout.get(), layout.get())
      new ArrowBuf(ReferenceManager.NO_OP, null, size, address).writerIndex(size)
    }
    vector.loadFieldBuffers(node, buffers.asJava)
    vector.getChildrenFromFields.forEach(load(_, layout))
  }

  def close(): Unit = {
    vector.close()
    allocator.close()
  }
}
