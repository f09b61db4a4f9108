package org.apache.spark.sql.blockd

import org.apache.spark.{SparkEnv, TaskContext, TaskKilledException}
import org.apache.spark.executor.CommitDeniedException
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.classic.SparkSession
import org.apache.spark.sql.execution.{ColumnarToRowExec, InputAdapter, SQLExecution, WholeStageCodegenExec}
import org.apache.spark.sql.types.{ArrayType, DataType, StructType}
import org.apache.spark.sql.vectorized.ColumnarBatch

/** One partition's rows or batches, as layouts for the Rust client to pull. */
private[blockd] final class Feed(schema: StructType, input: => Iterator[AnyRef], atEnd: () => Unit) {
  import Feed._

  // A wide table gets fewer rows, so that the buffers of a batch stay small.
  private val maxRows = (MaxBytes / 16 / width(schema).max(1)).max(64).min(MaxRows)
  private val columns = schema.map(Column(_, maxRows)).toArray
  private lazy val items = input
  private var batch: ColumnarBatch = _
  private var taken = 0
  private var hasEnded = false
  private val task = TaskContext.get

  /** Stores it all as a partition, and closes it. */
  def writeTo(part: String): Unit = try Native.write(Native.here(part), Schemas.serialize(schema), this) finally close()

  def close(): Unit = columns.foreach(_.close())

  /** Null at the end. */
  def nextLayout(): Array[Long] = {
    columns.foreach(_.reset())
    var rows = 0
    var checked = 0
    var isFull = false
    while (!isFull && (isInBatch || items.hasNext)) {
      rows += (if (isInBatch) addFromBatch(rows) else add(items.next(), rows))
      if (rows - checked >= RowsBetweenChecks || rows <= RowsBetweenChecks) {
        checked = rows
        isFull = columns.iterator.map(_.extraBytes).sum >= MaxBytes
      }
      isFull ||= rows == maxRows
    }
    // Some inputs just stop when their task does, which would pass for the end of the partition.
    task.killTaskIfInterrupted()
    if (task.isCompleted()) throw new TaskKilledException("its task has ended")
    if (rows == 0) {
      if (!hasEnded) atEnd()
      hasEnded = true
      return null
    }
    val layout = Array.newBuilder[Long] += rows
    columns.foreach(_.describe(rows, layout))
    layout.result()
  }

  private def isInBatch = batch != null && taken < batch.numRows

  private def add(item: AnyRef, at: Int): Int = item match {
    case row: InternalRow =>
      var ordinal = 0
      while (ordinal < columns.length) {
        columns(ordinal).set(at, row, ordinal)
        ordinal += 1
      }
      1
    case next =>
      batch = next.asInstanceOf[ColumnarBatch]
      taken = 0
      0
  }

  private def addFromBatch(at: Int): Int = {
    val count = (batch.numRows - taken).min(maxRows - at)
    for (ordinal <- columns.indices) columns(ordinal) match {
      case direct: Direct => direct.setAll(at, batch.column(ordinal), taken, count)
      case other => for (n <- 0 until count) other.set(at + n, batch.getRow(taken + n), ordinal)
    }
    taken += count
    // Its source may reuse it for the next, which would then look unfinished.
    if (taken == batch.numRows) batch = null
    count
  }
}

private[blockd] object Feed {
  val MaxBytes: Int = 16 << 20
  private val MaxRows = 16 << 10
  private val RowsBetweenChecks = 64

  private def width(kind: DataType): Int = kind match {
    case StructType(fields) => fields.map(field => width(field.dataType)).sum
    case ArrayType(item, _) => width(item)
    case _ => 1
  }

  /** Outside a query, tasks would run with Spark's defaults in place of the session's settings. */
  def in[T](spark: SparkSession)(jobs: => T): T = spark.withActive(SQLExecution.withSQLConfPropagated(spark)(jobs))

  /** The plan's partitions: as batches if it is a bare columnar scan, and else as rows. */
  def source(spark: SparkSession, plan: LogicalPlan): RDD[AnyRef] = {
    val execution = spark.sessionState.executePlan(plan)
    val rdd = execution.executedPlan match {
      case WholeStageCodegenExec(ColumnarToRowExec(InputAdapter(scan))) => scan.executeColumnar()
      case _ => execution.toRdd
    }
    if (rdd.partitions.isEmpty) spark.sparkContext.parallelize(Seq.empty[AnyRef], 1)
    else rdd.asInstanceOf[RDD[AnyRef]]
  }

  /** Stores every partition where `target` says, given its number. */
  def writeAll(source: RDD[AnyRef], schema: StructType, target: Int => String): Unit =
    source.context.runJob(source, (task: TaskContext, items: Iterator[AnyRef]) =>
      new Feed(schema, items, () => askToCommit(task)).writeTo(target(task.partitionId())))

  /** Of two attempts at a partition, which may differ, only one gets to finish it. */
  private def askToCommit(task: TaskContext): Unit = {
    val (stage, partition, attempt) = (task.stageId(), task.partitionId(), task.attemptNumber())
    if (!SparkEnv.get.outputCommitCoordinator.canCommit(stage, task.stageAttemptNumber(), partition, attempt)) {
      throw new CommitDeniedException("another attempt is storing this partition", stage, partition, attempt)
    }
  }
}
