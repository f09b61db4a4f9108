package org.apache.spark.sql.blockd

import scala.collection.mutable.ArrayBuilder
import scala.jdk.CollectionConverters._

import org.apache.arrow.vector.{FieldVector, VectorSchemaRoot}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.execution.arrow.ArrowWriter
import org.apache.spark.sql.types._
import org.apache.spark.sql.util.ArrowUtils
import org.apache.spark.sql.vectorized.ColumnVector
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/** Gathers one column of a batch in Arrow's layout, outside the heap. */
private[blockd] abstract class Column {
  def set(at: Int, row: InternalRow, ordinal: Int): Unit

  /** How many bytes it holds beyond what each row takes anyway. */
  def extraBytes: Long = 0

  /** Adds the batch to a layout. Its memory stays as it is until `reset`. */
  def describe(rows: Int, layout: ArrayBuilder[Long]): Unit
  def reset(): Unit
  def close(): Unit
}

private[blockd] object Column {
  def apply(field: StructField, maxRows: Int): Column = field.dataType match {
    case IntegerType | DateType | _: YearMonthIntervalType => new Ints(maxRows)
    case LongType | TimestampType | TimestampNTZType | _: DayTimeIntervalType => new Longs(maxRows)
    case DoubleType => new Doubles(maxRows)
    case number: DecimalType if number.precision <= Decimal.MAX_LONG_DIGITS => new Decimals(maxRows, number)
    case _: StringType => new Strings(maxRows)
    case _ => new General(field)
  }
}

/** Spark's own writer, which knows every type and is several times slower than the others. */
private final class General(field: StructField) extends Column {
  private val allocator = ArrowUtils.rootAllocator.newChildAllocator("blockd", 0, Long.MaxValue)
  private val vector = Schemas.toArrow(field).createVector(allocator)
  private val writer = ArrowWriter.create(VectorSchemaRoot.of(vector))
  private val cell = new GenericInternalRow(1)
  private val get = InternalRow.getAccessor(field.dataType)

  def set(at: Int, row: InternalRow, ordinal: Int): Unit = {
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

/** A common type, written with no checks but that of `maxRows`, which its feed keeps to. */
private abstract class Direct(maxRows: Int, width: Int) extends Column {
  private val validityBytes = (maxRows + 7) / 8
  private val validity = Platform.allocateMemory(validityBytes)
  protected val values: Long = Platform.allocateMemory((maxRows + 1L) * width)
  private var nulls = 0
  Platform.setMemory(validity, -1, validityBytes)

  protected def setValue(at: Int, row: InternalRow, ordinal: Int): Unit

  /** Sets the `count` rows from `at` to those of a vector from `from`. */
  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit

  final def set(at: Int, row: InternalRow, ordinal: Int): Unit =
    if (row.isNullAt(ordinal)) setNull(at) else setValue(at, row, ordinal)

  protected def setNull(at: Int): Unit = {
    val address = validity + (at >> 3)
    Platform.putByte(null, address, (Platform.getByte(null, address) & ~(1 << (at & 7))).toByte)
    Platform.setMemory(values + at.toLong * width + slack, 0, width)
    nulls += 1
  }

  /** How far the values are shifted: offsets have one more, in front. */
  protected def slack: Int = 0

  def describe(rows: Int, layout: ArrayBuilder[Long]): Unit =
    layout += rows += nulls += validity += (rows + 7) / 8 += values += rows.toLong * width + slack

  def reset(): Unit = {
    if (nulls > 0) Platform.setMemory(validity, -1, validityBytes)
    nulls = 0
  }

  def close(): Unit = Seq(validity, values).foreach(Platform.freeMemory)
}

// Each has a loop of its own, so that the JIT compiler sees one type in it.

private final class Ints(maxRows: Int) extends Direct(maxRows, 4) {
  private def put(at: Int, value: Int): Unit = Platform.putInt(null, values + 4L * at, value)
  protected def setValue(at: Int, row: InternalRow, ordinal: Int): Unit = put(at, row.getInt(ordinal))

  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getInt(from + n))
      n += 1
    }
  }
}

private final class Longs(maxRows: Int) extends Direct(maxRows, 8) {
  private def put(at: Int, value: Long): Unit = Platform.putLong(null, values + 8L * at, value)
  protected def setValue(at: Int, row: InternalRow, ordinal: Int): Unit = put(at, row.getLong(ordinal))

  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getLong(from + n))
      n += 1
    }
  }
}

private final class Doubles(maxRows: Int) extends Direct(maxRows, 8) {
  private def put(at: Int, value: Double): Unit = Platform.putDouble(null, values + 8L * at, value)
  protected def setValue(at: Int, row: InternalRow, ordinal: Int): Unit = put(at, row.getDouble(ordinal))

  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getDouble(from + n))
      n += 1
    }
  }
}

private final class Decimals(maxRows: Int, number: DecimalType) extends Direct(maxRows, 16) {
  private val (precision, scale) = (number.precision, number.scale)

  private def put(at: Int, value: Decimal): Unit = {
    val digits = value.toUnscaledLong
    Platform.putLong(null, values + 16L * at, digits)
    Platform.putLong(null, values + 16L * at + 8, digits >> 63)
  }

  protected def setValue(at: Int, row: InternalRow, ordinal: Int): Unit = {
    val value = row.getDecimal(ordinal, precision, scale)
    put(at, if (value.scale == scale) value else Decimal(value.toBigDecimal, precision, scale))
  }

  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getDecimal(from + n, precision, scale))
      n += 1
    }
  }
}

private final class Strings(maxRows: Int) extends Direct(maxRows, 4) {
  private var capacity = 1L << 16
  private var text = Platform.allocateMemory(capacity)
  private var size = 0L
  Platform.putInt(null, values, 0)

  override protected def slack: Int = 4
  override def extraBytes: Long = size

  private def end(at: Int): Unit = Platform.putInt(null, values + 4L * at + 4, size.toInt)

  private def put(at: Int, value: UTF8String): Unit = {
    if (size + value.numBytes > capacity) grow(size + value.numBytes)
    value.writeToMemory(null, text + size)
    size += value.numBytes
    end(at)
  }

  private def grow(needed: Long): Unit = {
    if (needed > Int.MaxValue) throw new BlockdException("Invalid", "a few rows have over 2 GiB of text")
    text = Platform.reallocateMemory(text, size, 2 * needed)
    capacity = 2 * needed
  }

  override protected def setNull(at: Int): Unit = {
    super.setNull(at)
    end(at)
  }

  protected def setValue(at: Int, row: InternalRow, ordinal: Int): Unit = put(at, row.getUTF8String(ordinal))

  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getUTF8String(from + n))
      n += 1
    }
  }

  override def describe(rows: Int, layout: ArrayBuilder[Long]): Unit = {
    super.describe(rows, layout)
    layout += text += size
  }

  override def reset(): Unit = {
    super.reset()
    size = 0
  }

  override def close(): Unit = {
    super.close()
    Platform.freeMemory(text)
  }
}
