package org.apache.spark.sql.blockd

import java.lang.ref.Cleaner
import java.nio.file.{Files, StandardCopyOption}
import java.util.concurrent.ConcurrentHashMap

import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}
import com.fasterxml.jackson.module.scala.DefaultScalaModule
import org.apache.spark.{SparkContext, SparkEnv}
import org.apache.spark.scheduler.{SparkListener, SparkListenerApplicationEnd, SparkListenerEvent}
import org.apache.spark.sql.execution.SQLExecution
import org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionEnd

/** A failure of blockd's. `kind` is one of the Rust client's, such as StoreFull or NotFound. */
class BlockdException(val kind: String, message: String) extends RuntimeException(message)

/** The Rust client. `bindings/spark/src/lib.rs` describes each method. */
private[blockd] object Native {
  private val mapper = new ObjectMapper().registerModule(DefaultScalaModule)

  locally {
    val file = Files.createTempFile("blockd", ".so")
    try {
      val library = getClass.getResourceAsStream("/libblockd_spark.so")
      try Files.copy(library, file, StandardCopyOption.REPLACE_EXISTING) finally library.close()
      System.load(file.toString)
    } finally Files.delete(file)
  }

  @native def call(request: String): String
  @native def write(target: String, schema: Array[Byte], feed: Feed): Unit
  @native def open(source: String, columns: String, schema: Array[Byte]): Long
  @native def next(scan: Long): Array[Long]
  @native def close(handle: Long): Unit

  def json(value: Any): String = mapper.writeValueAsString(value)

  def ask(name: String, arguments: (String, Any)*): JsonNode =
    mapper.readTree(call(json(arguments.toMap + ("call" -> name))))

  /** A partition, as its JSON from the driver, with the way to this node's daemon. */
  def here(part: String): String = json(mapper.readValue(part, classOf[Map[String, Any]]) + ("daemon" -> daemon))

  /** Executors take turns among several sockets, for a machine that has several daemons. */
  def daemon: Map[String, Any] = {
    val (conf, executor) = (SparkEnv.get.conf, SparkEnv.get.executorId.toIntOption)
    val sockets = conf.getOption("spark.blockd.socket").map(_.split(',').map(_.trim))
    val who = executor.fold("the driver")(number => s"executor $number")
    Map(
      "socket" -> sockets.map(all => all(executor.getOrElse(0) % all.length)),
      "program" -> conf.getOption("spark.blockd.program").filter(_ => executor.isEmpty),
      "node" -> s"$who on ${SparkEnv.get.blockManager.blockManagerId.host}")
  }
}

/** Lets go of the driver's handles: with their owner, their query, or the application. */
private[blockd] object Handles {
  private val cleaner = Cleaner.create()
  private val queries = new ConcurrentHashMap[Long, Option[Long]]
  private var watched: SparkContext = _

  def keepWhile(owner: AnyRef, context: SparkContext, handle: Long): Unit = {
    keep(context, handle, None)
    cleaner.register(owner, () => close(handle))
  }

  /** Outside a query there is no telling when it is done with, so it is not kept at all. */
  def keepForQuery(context: SparkContext, handle: Long): Unit =
    Option(context.getLocalProperty(SQLExecution.EXECUTION_ID_KEY)) match {
      case Some(query) => keep(context, handle, Some(query.toLong))
      case None => Native.close(handle)
    }

  def close(handle: Long): Unit = {
    queries.remove(handle)
    Native.close(handle)
  }

  private def keep(context: SparkContext, handle: Long, query: Option[Long]): Unit = synchronized {
    queries.put(handle, query)
    if (watched ne context) {
      watched = context
      context.addSparkListener(new SparkListener {
        override def onApplicationEnd(end: SparkListenerApplicationEnd): Unit =
          queries.forEach((handle, _) => close(handle))

        override def onOtherEvent(event: SparkListenerEvent): Unit = event match {
          case end: SparkListenerSQLExecutionEnd =>
            queries.forEach((handle, query) => if (query.contains(end.executionId)) close(handle))
          case _ =>
        }
      })
    }
  }
}
