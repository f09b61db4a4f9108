package org.apache.spark.sql.blockd

import org.apache.spark.rdd.{DeterministicLevel, RDD}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.analysis.MultiInstanceRelation
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.planning.PhysicalOperation
import org.apache.spark.sql.catalyst.plans.logical.{LeafNode, LocalLimit, LogicalPlan, Offset, Sample, Statistics}
import org.apache.spark.sql.classic.SparkSession
import org.apache.spark.sql.execution.{ColumnarToRowExec, LeafExecNode, SparkPlan, SparkStrategy}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.vectorized.ColumnarBatch

/** A persisted DataFrame: its plan, and the version of it that the store has. */
private[blockd] final class Persisted(val spark: SparkSession, plan: LogicalPlan, val level: String, name: Option[String]) {
  @volatile private var version: Option[Version] = None
  private var isPersisted = true
  private val claim = name.map(new Claim(_))
  @volatile private var size: Option[Long] = None
  private lazy val estimate = spark.sessionState.executePlan(plan).optimizedPlan.stats.sizeInBytes

  override def toString: String = s"blockd ${name.fold("")(name => s"$name ")}at $level"

  def statistics: Statistics = Statistics(size.fold(estimate)(BigInt(_)))

  /** If not, a partition that is computed again may not fit the others. */
  private def isRepeatable(source: RDD[_]): Boolean =
    plan.deterministic && source.outputDeterministicLevel != DeterministicLevel.INDETERMINATE &&
      !plan.collectWithSubqueries {
        case _: Sample | _: LocalLimit | _: Offset => false
        case PersistedRelation(_, parent) => parent.version.forall(_.isRepeatable)
      }.contains(false)

  /** The version to read. One that has a name or cannot be repeated is filled first. */
  def prepare(): Version = synchronized {
    def isBeyondRepair(old: Version) = !old.isWhole && (!old.state.mayCompute || ReadThrough.isCutOff(old.source))
    version.filter(isBeyondRepair).foreach(_.close())
    version.filterNot(_.isClosed).getOrElse {
      val fresh = Feed.in(spark) {
        val source = Feed.source(spark, plan)
        new Version(source, plan.schema, s"Spark ${plan.nodeName}", level, isRepeatable(source))
      }
      try {
        if (!isPersisted) fresh.unpersist()
        else if (claim.nonEmpty || !fresh.isRepeatable) {
          Feed.in(spark)(fresh.fill())
          claim.foreach(_.publish(fresh))
        }
      } catch {
        case failure: Throwable =>
          fresh.close()
          throw failure
      }
      version = Some(fresh)
      fresh
    }
  }

  def scan(columns: Seq[Int]): RDD[ColumnarBatch] = synchronized {
    val current = prepare()
    val pin = Option.when(isPersisted && ReadThrough.hasShuffle(current.source))(current.pin())
    var standsAlone = false
    try {
      val wholeSize = current.wholeSize()
      size = wholeSize.orElse(size)
      // With the source as a parent, Spark would run its lost shuffles again though nothing needs them.
      standsAlone = wholeSize.nonEmpty && pin.nonEmpty
    } finally pin.foreach(if (standsAlone) Handles.keepForQuery(spark.sparkContext, _) else Native.close)
    new ReadThrough(current, plan.schema, columns, standsAlone)
  }

  def unpersist(): Unit = synchronized {
    isPersisted = false
    version.filterNot(_.isClosed).foreach(_.unpersist())
  }
}

private[blockd] final case class PersistedRelation(output: Seq[Attribute], persisted: Persisted)
    extends LeafNode with MultiInstanceRelation {
  def newInstance(): LogicalPlan = copy(output = output.map(_.newInstance()))
  override def computeStats(): Statistics = persisted.statistics
}

private final case class BlockdScanExec(output: Seq[Attribute], columns: Seq[Int], @transient persisted: Persisted)
    extends LeafExecNode {
  override lazy val metrics: Map[String, SQLMetric] =
    Map("numOutputRows" -> SQLMetrics.createMetric(sparkContext, "number of output rows"))

  override def supportsColumnar: Boolean = true

  override protected def doExecuteColumnar(): RDD[ColumnarBatch] = {
    val rows = longMetric("numOutputRows")
    // `map` would first search its closure's bytecode, which takes milliseconds.
    persisted.scan(columns).mapPartitionsInternal(_.tapEach(rows += _.numRows))
  }

  protected def doExecute(): RDD[InternalRow] = ColumnarToRowExec(this).execute()
}

private[blockd] object PersistedStrategy extends SparkStrategy {

  /** A session shares its extensions with those that are made from it, before or after. */
  def install(spark: SparkSession): Unit = synchronized {
    if (!spark.extensions.buildPlannerStrategies(spark).contains(this)) spark.extensions.injectPlannerStrategy(_ => this)
  }

  def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case PhysicalOperation(projects, filters, PersistedRelation(output, persisted)) =>
      def scan(chosen: Seq[Attribute]) =
        BlockdScanExec(chosen, chosen.map(column => output.indexWhere(_.exprId == column.exprId)), persisted)
      Seq(persisted.spark.sessionState.planner.pruneFilterProject(projects, filters, identity, scan))
    case _ => Nil
  }
}
