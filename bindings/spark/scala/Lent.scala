package org.apache.spark.sql.blockd

import org.apache.spark.TaskKilledException
import org.apache.spark.sql.types.Decimal
import org.apache.spark.sql.vectorized.{ColumnarArray, ColumnarMap, ColumnVector}
import org.apache.spark.unsafe.types.{BinaryView, CalendarInterval, TimestampNanosVal, UTF8String}

/**
 * A column that is valid only until the next batch. It must not be an `ArrowColumnVector`: Spark
 * keeps those while it reads on, as it does around a Python function.
 */
private[blockd] final class Lent(column: ColumnVector) extends ColumnVector(column.dataType) {
  def close(): Unit = ()
  def hasNull: Boolean = column.hasNull
  def numNulls: Int = column.numNulls
  def isNullAt(row: Int): Boolean = column.isNullAt(row)
  def getBoolean(row: Int): Boolean = column.getBoolean(row)
  def getByte(row: Int): Byte = column.getByte(row)
  def getShort(row: Int): Short = column.getShort(row)
  def getInt(row: Int): Int = column.getInt(row)
  def getLong(row: Int): Long = column.getLong(row)
  def getFloat(row: Int): Float = column.getFloat(row)
  def getDouble(row: Int): Double = column.getDouble(row)
  def getDecimal(row: Int, precision: Int, scale: Int): Decimal = column.getDecimal(row, precision, scale)
  def getUTF8String(row: Int): UTF8String = column.getUTF8String(row)
  def getBinary(row: Int): Array[Byte] = column.getBinary(row)
  def getArray(row: Int): ColumnarArray = column.getArray(row)
  def getMap(row: Int): ColumnarMap = column.getMap(row)
  def getChild(ordinal: Int): ColumnVector = column.getChild(ordinal)
  override def getBinaryView(row: Int): BinaryView = column.getBinaryView(row)
  override def getInterval(row: Int): CalendarInterval = column.getInterval(row)
  override def getTimestampNTZNanos(row: Int): TimestampNanosVal = column.getTimestampNTZNanos(row)
  override def getTimestampLTZNanos(row: Int): TimestampNanosVal = column.getTimestampLTZNanos(row)
}

/**
 * Frees memory once its reader is done. `pipe` and `TRANSFORM` read on a thread of their own, which
 * may be in the middle of a batch when the task ends.
 */
private[blockd] final class Loan(free: () => Unit) {
  private var reader = Thread.currentThread
  private var hasEnded = false

  /** Says that this thread is about to read. */
  def renew(): Unit = synchronized {
    if (hasEnded) throw new TaskKilledException("its task has ended")
    reader = Thread.currentThread
  }

  def end(): Unit = synchronized {
    if (!hasEnded) {
      hasEnded = true
      if (reader eq Thread.currentThread) free()
      else {
        val waiter = new Thread(() => { reader.join(); free() }, "blockd loan")
        waiter.setDaemon(true)
        waiter.start()
      }
    }
  }
}
