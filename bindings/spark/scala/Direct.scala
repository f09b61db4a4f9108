package org.apache.spark.sql.blockd

import scala.collection.mutable.ArrayBuilder

import org.apache.spark.sql.catalyst.expressions.SpecializedGetters
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnarArray, ColumnVector}
import org.apache.spark.unsafe.Platform

/** A common type, with `bits` for each row. Nothing is checked: its owner keeps to the rows that it has reserved. */
private abstract class Direct(private var maxRows: Int, bits: Int) extends Column {
  private var validity = Direct.grow(0, 0, bytes(maxRows, 1), -1)
  // Offsets have one more, in front.
  protected final var values: Long = Direct.grow(0, 0, bytes(maxRows + 1L, bits), 0)
  private var nulls = 0

  private def bytes(rows: Long, bits: Int): Long = (rows * bits + 7) / 8

  /** What each row takes, whatever its value. */
  def rowBytes: Long = bits / 8 + 1

  final def reserve(rows: Int): Unit = if (rows > maxRows) enlarge((2L * rows).min(Int.MaxValue).toInt)

  def enlarge(more: Int): Unit = {
    validity = Direct.grow(validity, bytes(maxRows, 1), bytes(more, 1), -1)
    values = Direct.grow(values, bytes(maxRows + 1L, bits), bytes(more + 1L, bits), 0)
    maxRows = more
  }

  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit

  /** Sets what lies under a null. */
  protected def clear(at: Int): Unit = Platform.setMemory(values + at.toLong * (bits / 8), 0, bits / 8)

  final def set(at: Int, row: SpecializedGetters, ordinal: Int): Unit =
    if (row.isNullAt(ordinal)) setNull(at) else setValue(at, row, ordinal)

  final def setNull(at: Int): Unit = {
    Direct.setBit(validity, at, false)
    clear(at)
    nulls += 1
  }

  /** Sets the `count` rows from `at` to those of a vector from `from`. */
  def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit =
    setEach(at, new ColumnarArray(vector, from, count), count)

  final def setEach(at: Int, items: SpecializedGetters, count: Int): Unit = {
    var n = 0
    while (n < count) {
      set(at + n, items, n)
      n += 1
    }
  }

  def describe(rows: Int, layout: ArrayBuilder[Long]): Unit = {
    layout += rows += nulls += validity += bytes(rows, 1)
    if (bits > 0) layout += values += bytes(valueCount(rows), bits)
  }

  protected def valueCount(rows: Int): Long = rows

  def reset(): Unit = {
    if (nulls > 0) Platform.setMemory(validity, -1, bytes(maxRows, 1))
    nulls = 0
  }

  def close(): Unit = Seq(validity, values).foreach(Platform.freeMemory)
}

private object Direct {

  /** What makes a column for so many rows, unless the type or a part of it is a rare one. */
  def maker(kind: DataType): Option[Int => Direct] = kind match {
    case BooleanType => Some(new Booleans(_))
    case ByteType => Some(new Bytes(_))
    case ShortType => Some(new Shorts(_))
    case IntegerType | DateType | _: YearMonthIntervalType => Some(new Ints(_))
    case LongType | TimestampType | TimestampNTZType | _: DayTimeIntervalType => Some(new Longs(_))
    case FloatType => Some(new Floats(_))
    case DoubleType => Some(new Doubles(_))
    case number: DecimalType if number.precision <= Decimal.MAX_LONG_DIGITS => Some(new Decimals(_, number))
    case _: StringType => Some(new Strings(_))
    case ArrayType(item, _) => maker(item).map(items => rows => new Lists(rows, items(rows)))
    case StructType(fields) =>
      val makers = fields.flatMap(field => maker(field.dataType))
      Option.when(makers.length == fields.length)(rows => new Structs(rows, makers.map(_(rows))))
    case _ => None
  }

  def setBit(bitmap: Long, at: Int, isSet: Boolean): Unit = {
    val address = bitmap + (at >> 3)
    val others = Platform.getByte(null, address) & ~(1 << (at & 7))
    Platform.putByte(null, address, (others | (if (isSet) 1 else 0) << (at & 7)).toByte)
  }

  /** Takes an address of 0 for none yet. */
  private def grow(address: Long, oldBytes: Long, bytes: Long, filler: Byte): Long = {
    val grown = Platform.reallocateMemory(address, oldBytes, bytes)
    Platform.setMemory(grown + oldBytes, filler, bytes - oldBytes)
    grown
  }
}

/** Its values are where each row ends, among `size` bytes or items. */
private abstract class WithOffsets(maxRows: Int) extends Direct(maxRows, 32) {
  protected final var size = 0L

  protected final def end(at: Int): Unit = Platform.putInt(null, values + 4L * at + 4, size.toInt)
  override protected def clear(at: Int): Unit = end(at)
  override protected def valueCount(rows: Int): Long = rows + 1L

  override def reset(): Unit = {
    super.reset()
    size = 0
  }
}

private final class Lists(maxRows: Int, items: Direct) extends WithOffsets(maxRows) {
  override def extraBytes: Long = size * items.rowBytes + items.extraBytes

  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = {
    val list = row.getArray(ordinal)
    val count = list.numElements
    if (size + count > Int.MaxValue) throw new BlockdException("Invalid", "a few rows have over 2 billion items")
    items.reserve(size.toInt + count)
    items.setEach(size.toInt, list, count)
    size += count
    end(at)
  }

  override def describe(rows: Int, layout: ArrayBuilder[Long]): Unit = {
    super.describe(rows, layout)
    items.describe(size.toInt, layout)
  }

  override def reset(): Unit = {
    super.reset()
    items.reset()
  }

  override def close(): Unit = {
    super.close()
    items.close()
  }
}

private final class Structs(maxRows: Int, fields: Array[Direct]) extends Direct(maxRows, 0) {
  override val rowBytes: Long = 1 + fields.map(_.rowBytes).sum
  override def extraBytes: Long = fields.map(_.extraBytes).sum

  override def enlarge(more: Int): Unit = {
    super.enlarge(more)
    fields.foreach(_.enlarge(more))
  }

  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = {
    val struct = row.getStruct(ordinal, fields.length)
    var n = 0
    while (n < fields.length) {
      fields(n).set(at, struct, n)
      n += 1
    }
  }

  override protected def clear(at: Int): Unit = fields.foreach(_.setNull(at))

  override def describe(rows: Int, layout: ArrayBuilder[Long]): Unit = {
    super.describe(rows, layout)
    fields.foreach(_.describe(rows, layout))
  }

  override def reset(): Unit = {
    super.reset()
    fields.foreach(_.reset())
  }

  override def close(): Unit = {
    super.close()
    fields.foreach(_.close())
  }
}
