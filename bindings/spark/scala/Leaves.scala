package org.apache.spark.sql.blockd

import scala.collection.mutable.ArrayBuilder

import org.apache.spark.sql.catalyst.expressions.SpecializedGetters
import org.apache.spark.sql.types.{Decimal, DecimalType}
import org.apache.spark.sql.vectorized.ColumnVector
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

private final class Booleans(maxRows: Int) extends Direct(maxRows, 1) {
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit =
    Direct.setBit(values, at, row.getBoolean(ordinal))

  override protected def clear(at: Int): Unit = Direct.setBit(values, at, false)
}

private final class Bytes(maxRows: Int) extends Direct(maxRows, 8) {
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit =
    Platform.putByte(null, values + at, row.getByte(ordinal))
}

private final class Shorts(maxRows: Int) extends Direct(maxRows, 16) {
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit =
    Platform.putShort(null, values + 2L * at, row.getShort(ordinal))
}

private final class Floats(maxRows: Int) extends Direct(maxRows, 32) {
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit =
    Platform.putFloat(null, values + 4L * at, row.getFloat(ordinal))
}

// The commonest types have a loop each, so that the JIT compiler sees one type in it.

private final class Ints(maxRows: Int) extends Direct(maxRows, 32) {
  private def put(at: Int, value: Int): Unit = Platform.putInt(null, values + 4L * at, value)
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = put(at, row.getInt(ordinal))

  override def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getInt(from + n))
      n += 1
    }
  }
}

private final class Longs(maxRows: Int) extends Direct(maxRows, 64) {
  private def put(at: Int, value: Long): Unit = Platform.putLong(null, values + 8L * at, value)
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = put(at, row.getLong(ordinal))

  override def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getLong(from + n))
      n += 1
    }
  }
}

private final class Doubles(maxRows: Int) extends Direct(maxRows, 64) {
  private def put(at: Int, value: Double): Unit = Platform.putDouble(null, values + 8L * at, value)
  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = put(at, row.getDouble(ordinal))

  override def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getDouble(from + n))
      n += 1
    }
  }
}

private final class Decimals(maxRows: Int, number: DecimalType) extends Direct(maxRows, 128) {
  private val (precision, scale) = (number.precision, number.scale)

  private def put(at: Int, value: Decimal): Unit = {
    val digits = value.toUnscaledLong
    Platform.putLong(null, values + 16L * at, digits)
    Platform.putLong(null, values + 16L * at + 8, digits >> 63)
  }

  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = {
    val value = row.getDecimal(ordinal, precision, scale)
    put(at, if (value.scale == scale) value else Decimal(value.toBigDecimal, precision, scale))
  }

  override def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
    var n = 0
    while (n < count) {
      if (vector.isNullAt(from + n)) setNull(at + n) else put(at + n, vector.getDecimal(from + n, precision, scale))
      n += 1
    }
  }
}

private final class Strings(maxRows: Int) extends WithOffsets(maxRows) {
  private var capacity = 1L << 16
  private var text = Platform.allocateMemory(capacity)

  override def extraBytes: Long = size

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

  protected def setValue(at: Int, row: SpecializedGetters, ordinal: Int): Unit = put(at, row.getUTF8String(ordinal))

  override def setAll(at: Int, vector: ColumnVector, from: Int, count: Int): Unit = {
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

  override def close(): Unit = {
    super.close()
    Platform.freeMemory(text)
  }
}
