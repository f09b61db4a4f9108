package org.apache.spark.sql.blockd

import java.nio.LongBuffer

import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnarArray, ColumnarMap, ColumnVector}
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/**
 * The next column of a layout, read with none of the set-up and checks of Arrow's vectors. One
 * class has every type, so that the JIT compiler can inline it into Spark's nested values too.
 */
private[blockd] final class Mapped(kind: DataType, layout: LongBuffer) extends ColumnVector(kind) {
  layout.get() // Its length, which the batch or the parent knows.
  val numNulls: Int = layout.get().toInt
  private val validity = Mapped.nextAddress(layout)
  private val offsets = kind match {
    case _: StringType | BinaryType | _: ArrayType | _: MapType => Mapped.nextAddress(layout)
    case _ => 0L
  }
  private val values = kind match {
    case _: ArrayType | _: MapType | _: StructType => 0L
    case _ => Mapped.nextAddress(layout)
  }
  private val children: Array[Mapped] = kind match {
    case ArrayType(item, _) => Array(new Mapped(item, layout))
    case MapType(key, value, _) => new Mapped(new StructType().add("k", key).add("v", value), layout).children
    case StructType(fields) => fields.map(field => new Mapped(field.dataType, layout))
    case _ => null
  }

  private def bit(address: Long, row: Int) = (Platform.getByte(null, address + (row >> 3)) >> (row & 7) & 1) != 0
  private def start(row: Int) = Platform.getInt(null, offsets + 4L * row)
  private def length(row: Int) = start(row + 1) - start(row)

  def close(): Unit = ()
  def hasNull: Boolean = numNulls > 0
  def isNullAt(row: Int): Boolean = numNulls > 0 && !bit(validity, row)
  def getBoolean(row: Int): Boolean = bit(values, row)
  def getByte(row: Int): Byte = Platform.getByte(null, values + row)
  def getShort(row: Int): Short = Platform.getShort(null, values + 2L * row)
  def getInt(row: Int): Int = Platform.getInt(null, values + 4L * row)
  def getLong(row: Int): Long = Platform.getLong(null, values + 8L * row)
  def getFloat(row: Int): Float = Platform.getFloat(null, values + 4L * row)
  def getDouble(row: Int): Double = Platform.getDouble(null, values + 8L * row)
  def getChild(ordinal: Int): ColumnVector = children(ordinal)

  def getDecimal(row: Int, precision: Int, scale: Int): Decimal =
    if (isNullAt(row)) null else Decimal.createUnsafe(Platform.getLong(null, values + 16L * row), precision, scale)

  def getUTF8String(row: Int): UTF8String =
    if (isNullAt(row)) null else UTF8String.fromAddress(null, values + start(row), length(row))

  def getBinary(row: Int): Array[Byte] = if (isNullAt(row)) null else getUTF8String(row).getBytes

  def getArray(row: Int): ColumnarArray =
    if (isNullAt(row)) null else new ColumnarArray(children(0), start(row), length(row))

  def getMap(row: Int): ColumnarMap =
    if (isNullAt(row)) null else new ColumnarMap(children(0), children(1), start(row), length(row))
}

private[blockd] object Mapped {
  def reads(kind: DataType): Boolean = kind match {
    case BooleanType | ByteType | ShortType | IntegerType | LongType | FloatType | DoubleType => true
    case DateType | TimestampType | TimestampNTZType | _: AnsiIntervalType | _: StringType | BinaryType => true
    case number: DecimalType => number.precision <= Decimal.MAX_LONG_DIGITS
    case ArrayType(item, _) => reads(item)
    case MapType(key, value, _) => reads(key) && reads(value)
    case StructType(fields) => fields.forall(field => reads(field.dataType))
    case _ => false
  }

  private def nextAddress(layout: LongBuffer): Long = {
    val address = layout.get()
    layout.get() // The buffer's size.
    address
  }
}
