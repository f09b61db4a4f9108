package org.apache.spark.sql.blockd

import scala.collection.mutable.ArrayBuffer
import scala.jdk.CollectionConverters._

import org.apache.arrow.memory.{ArrowBuf, ReferenceManager}
import org.apache.arrow.vector.{DecimalVector, FieldVector, TypeLayout, VarCharVector}
import org.apache.arrow.vector.ipc.message.ArrowFieldNode
import org.apache.spark.TaskContext
import org.apache.spark.sql.types.{Decimal, StructType}
import org.apache.spark.sql.util.ArrowUtils
import org.apache.spark.sql.vectorized.{ArrowColumnVector, ColumnarBatch, ColumnVector}
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/** Batches over the memory that layouts point to. Each is valid until the next is asked for. */
private[blockd] final class Batches(schema: StructType, nextLayout: () => Array[Long], release: () => Unit)
    extends Iterator[ColumnarBatch] {
  private val allocator = ArrowUtils.rootAllocator.newChildAllocator("blockd", 0, Long.MaxValue)
  private val vectors = schema.map(Schemas.toArrow(_).createVector(allocator))
  private var layout: Array[Long] = _
  private var hasMore = true
  private val loan = new Loan(() => {
    vectors.foreach(_.close())
    allocator.close()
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
    val words = layout.iterator
    layout = null
    val rows = words.next().toInt
    val columns = vectors.map { vector =>
      load(vector, words)
      if (vector.getChildrenFromFields.isEmpty && vector.getFieldBuffers.size > 1) new Flat(vector)
      else new Lent(new ArrowColumnVector(vector))
    }
    new ColumnarBatch(columns.toArray[ColumnVector], rows)
  }

  private def load(vector: FieldVector, words: Iterator[Long]): Unit = {
    val node = new ArrowFieldNode(words.next(), words.next())
    val buffers = ArrayBuffer.fill(TypeLayout.getTypeBufferCount(vector.getField.getType)) {
      val (address, size) = (words.next(), words.next())
      new ArrowBuf(ReferenceManager.NO_OP, null, size, address).writerIndex(size)
    }
    vector.loadFieldBuffers(node, buffers.asJava)
    vector.getChildrenFromFields.forEach(load(_, words))
  }

  def close(): Unit = loan.end()
}

private[blockd] object Batches {

  /** Some columns of a partition, unless it is not stored. `schema` has those columns. */
  def open(part: String, columns: Seq[Int], schema: StructType): Option[Batches] =
    Some(Native.open(Native.here(part), Native.json(columns), Schemas.serialize(schema)))
      .filter(_ != 0)
      .map(scan => new Batches(schema, () => Native.next(scan), () => Native.close(scan)))
}

/** Reads a column's values with none of the checks and conversions of Arrow's accessors. */
private final class Flat(vector: FieldVector) extends Lent(new ArrowColumnVector(vector)) {
  private val validity = if (vector.getNullCount == 0) 0L else vector.getValidityBuffer.memoryAddress
  private val values = vector.getDataBuffer.memoryAddress
  private val offsets = vector match {
    case text: VarCharVector => text.getOffsetBuffer.memoryAddress
    case _ => 0L
  }
  private val isDecimal = vector.isInstanceOf[DecimalVector]

  override def isNullAt(row: Int): Boolean =
    validity != 0 && (Platform.getByte(null, validity + (row >> 3)) >> (row & 7) & 1) == 0

  override def getInt(row: Int): Int = Platform.getInt(null, values + 4L * row)
  override def getLong(row: Int): Long = Platform.getLong(null, values + 8L * row)
  override def getDouble(row: Int): Double = Platform.getDouble(null, values + 8L * row)

  override def getDecimal(row: Int, precision: Int, scale: Int): Decimal =
    if (!isDecimal || precision > Decimal.MAX_LONG_DIGITS || isNullAt(row)) super.getDecimal(row, precision, scale)
    else Decimal.createUnsafe(Platform.getLong(null, values + 16L * row), precision, scale)

  override def getUTF8String(row: Int): UTF8String =
    if (offsets == 0 || isNullAt(row)) super.getUTF8String(row)
    else {
      val start = Platform.getInt(null, offsets + 4L * row)
      UTF8String.fromAddress(null, values + start, Platform.getInt(null, offsets + 4L * row + 4) - start)
    }
}
