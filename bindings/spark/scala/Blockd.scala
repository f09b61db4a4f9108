package org.apache.spark.sql.blockd

import org.apache.spark.sql.{classic, DataFrame, Dataset, SaveMode}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.classic.SparkSession
import org.apache.spark.sql.types.DataType

/** Keeps DataFrames in blockd. `docs/spark.md` describes each call. */
object Blockd {

  /** The same rows, stored as they are first computed. A `name` may be null. */
  def persist[T](df: Dataset[T], level: String = "MEMORY_AND_DISK", name: String = null): Dataset[T] = {
    val (spark, plan) = unpack(df)
    probe(level)
    val isTaken = Option(name).flatMap(Names.find).nonEmpty
    val persisted = new Persisted(spark, plan, level, Option(name))
    // Until it is filled, its name would give the rows of some earlier query.
    if (isTaken) persisted.prepare()
    PersistedStrategy.install(spark)
    classic.Dataset(spark, PersistedRelation(plan.output, persisted))(df.encoder)
  }

  /** Frees what `persist` stored, its name included. The DataFrame goes on working. */
  def unpersist[T](df: Dataset[T]): Dataset[T] = df.queryExecution.analyzed match {
    case PersistedRelation(_, persisted) =>
      persisted.unpersist()
      df
    case _ => throw new BlockdException("Invalid", "give unpersist the DataFrame that persist returned")
  }

  /** Writes it to a new path that every executor shares, and returns a DataFrame that reads that. */
  def checkpoint[T](df: Dataset[T], path: String): Dataset[T] = {
    val (spark, plan) = unpack(df)
    Schemas.checkNames(df.schema)
    val source = Feed.in(spark)(Feed.source(spark, plan))
    val begun = Native.ask("begin_checkpoint", "path" -> path, "partitions" -> source.getNumPartitions)
    val (handle, id, absolute) = (begun.get("handle").asLong, begun.get("id").asText, begun.get("path").asText)
    try {
      Feed.in(spark)(Feed.writeAll(source, plan.schema, number =>
        Native.json(Map("kind" -> "checkpoint", "path" -> absolute, "id" -> id, "number" -> number))))
      Native.ask("commit_checkpoint", "handle" -> handle)
    } finally Native.close(handle)
    spark.read.format("blockd").option("checkpoint", absolute).load().as(df.encoder)
  }

  private[blockd] def save(df: DataFrame, name: String, chosenLevel: Option[String], mode: SaveMode): Unit = {
    Schemas.checkNames(df.schema)
    val before = Names.find(name)
    // Adding rows must not take copies from those that are there.
    val kept = before.filter(_ => mode == SaveMode.Append).map(_.level).filter(_ != "NONE")
    val level = chosenLevel.orElse(kept).getOrElse("OFF_HEAP_AND_DISK")
    probe(level)
    (mode, before) match {
      case (SaveMode.Ignore, Some(_)) =>
      case (SaveMode.ErrorIfExists, Some(_)) =>
        throw new BlockdException("Invalid", s""""$name" already exists. Use mode("overwrite") or mode("append").""")
      case _ =>
        val (spark, plan) = unpack(if (mode == SaveMode.Append && before.nonEmpty) appended(df, name) else df)
        val version = new Version(Feed.source(spark, plan), plan.schema, "Spark write", level, isRepeatable = false)
        try {
          version.fill()
          Names.synchronized {
            if (mode != SaveMode.Overwrite && Names.find(name).map(_.version) != before.map(_.version)) {
              throw new BlockdException("Invalid", s""""$name" was written by another job meanwhile. Write it again.""")
            }
            version.publish(name, Option.when(mode != SaveMode.Overwrite)(before.fold("none")(_.version)))
            Names.claim(name)
          }
        } finally version.close()
    }
  }

  private def appended(df: DataFrame, name: String): DataFrame = {
    val old = df.sparkSession.read.format("blockd").load(name)
    val both = old.unionByName(df)
    if (!DataType.equalsIgnoreNullability(both.schema, old.schema)) {
      throw new BlockdException("Invalid", s"""cannot append ${df.schema.toDDL} to "$name", which has ${old.schema.toDDL}""")
    }
    both
  }

  private def probe(level: String): Unit = Native.ask("probe", "daemon" -> Native.daemon, "level" -> level)

  private def unpack(df: Dataset[_]): (SparkSession, LogicalPlan) = {
    if (df.isStreaming) throw new BlockdException("Invalid", "a stream cannot be stored. Use foreachBatch.")
    df.schema.foreach(Schemas.toArrow)
    (df.queryExecution.sparkSession, df.queryExecution.commandExecuted)
  }
}
