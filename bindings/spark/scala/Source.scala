package org.apache.spark.sql.blockd

import java.util.{EnumSet, OptionalLong}

import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.{DataFrame, SaveMode, SparkSession, SQLContext}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.connector.catalog.{SupportsRead, Table, TableCapability, TableProvider}
import org.apache.spark.sql.connector.expressions.Transform
import org.apache.spark.sql.connector.read._
import org.apache.spark.sql.sources.{BaseRelation, CreatableRelationProvider, DataSourceRegister}
import org.apache.spark.sql.types.{DataType, StructType}
import org.apache.spark.sql.util.CaseInsensitiveStringMap
import org.apache.spark.sql.vectorized.ColumnarBatch

/**
 * `format("blockd")`. It writes through `CreatableRelationProvider`, because outside a catalog that
 * is the only way to be given all four save modes.
 */
final class Source extends TableProvider with CreatableRelationProvider with DataSourceRegister {
  // Spark makes a source for each load, and asks it for the schema before the table.
  private var loaded: Option[JsonNode] = None

  def shortName(): String = "blockd"
  override def supportsExternalMetadata(): Boolean = true
  override def supportsDataType(dataType: DataType): Boolean = true

  private def load(options: CaseInsensitiveStringMap): JsonNode = Option(options.get("checkpoint")) match {
    case Some(path) => Native.ask("load_checkpoint", "path" -> path)
    case None => Native.ask("load", "daemon" -> Native.daemon, "name" -> Source.name(Option(options.get("path"))))
  }

  def inferSchema(options: CaseInsensitiveStringMap): StructType = {
    loaded = Some(load(options))
    try Source.schemaOf(loaded.get) catch {
      case refusal: Throwable =>
        Native.close(loaded.get.get("handle").asLong)
        throw refusal
    }
  }

  def getTable(schema: StructType, partitioning: Array[Transform], properties: java.util.Map[String, String]): Table = {
    val (options, inferred) = (new CaseInsensitiveStringMap(properties), loaded)
    loaded = None
    // A write gets a table too, and its name may not exist yet.
    val table = new Stored(options.getOrDefault("path", options.get("checkpoint")), schema, () => inferred.getOrElse(load(options)))
    inferred.foreach(_ => table.content)
    table
  }

  def createRelation(context: SQLContext, mode: SaveMode, options: Map[String, String], data: DataFrame): BaseRelation = {
    Blockd.save(data, Source.name(options.get("path")), options.get("level"), mode)
    new BaseRelation {
      def sqlContext: SQLContext = context
      def schema: StructType = data.schema
    }
  }
}

private object Source {
  def name(path: Option[String]): String =
    path.getOrElse(throw new BlockdException("Invalid", """give one name, as in load("trips") or save("trips")"""))

  def schemaOf(content: JsonNode): StructType =
    Schemas.deserialize(content.get("schema").elements.asScala.map(_.asInt.toByte).toArray)
}

/** The version of a name that it had when it was loaded, or a checkpoint. */
private final class Stored(val name: String, override val schema: StructType, load: () => JsonNode) extends SupportsRead {
  lazy val content: JsonNode = {
    val found = load()
    Handles.keepWhile(this, SparkSession.active.sparkContext, found.get("handle").asLong)
    found
  }

  def capabilities(): java.util.Set[TableCapability] = EnumSet.of(TableCapability.BATCH_READ)

  def newScanBuilder(options: CaseInsensitiveStringMap): ScanBuilder = new SupportsPushDownRequiredColumns {
    private val stored = Source.schemaOf(content)
    private var columns: Seq[Int] = stored.indices
    if (!DataType.equalsIgnoreNullability(stored, schema)) {
      throw new BlockdException("Invalid", s"$name has the columns ${stored.toDDL}. Load it with no schema.")
    }

    // A struct is read whole, whichever of its fields are wanted.
    def pruneColumns(required: StructType): Unit = columns = stored.indices.filter(at => required.names.contains(stored(at).name))
    def build(): Scan = StoredScan(Stored.this, columns)(new Selection(stored, columns))
  }
}

private final case class StoredScan(table: Stored, columns: Seq[Int])(selection: Selection)
    extends Batch with SupportsReportStatistics {
  def readSchema(): StructType = selection.schema
  override def description(): String = s"blockd ${table.name}"
  override def toBatch: Batch = this
  override def columnarSupportMode(): Scan.ColumnarSupportMode = Scan.ColumnarSupportMode.SUPPORTED

  def estimateStatistics(): Statistics = new Statistics {
    def sizeInBytes(): OptionalLong = OptionalLong.of(table.content.get("size").asLong)
    def numRows(): OptionalLong = OptionalLong.of(table.content.get("rows").asLong)
  }

  def planInputPartitions(): Array[InputPartition] =
    table.content.get("parts").elements.asScala
      .map(part => StoredPart(part.get("part").toString, Version.hosts(part).toArray)).toArray

  def createReaderFactory(): PartitionReaderFactory = new StoredReaders(table.name, selection)
}

private final case class StoredPart(part: String, override val preferredLocations: Array[String]) extends InputPartition

private final class StoredReaders(name: String, selection: Selection) extends PartitionReaderFactory {
  override def supportColumnarReads(partition: InputPartition): Boolean = true

  def createReader(partition: InputPartition): PartitionReader[InternalRow] =
    throw new IllegalStateException("a scan of blockd is always columnar")

  override def createColumnarReader(partition: InputPartition): PartitionReader[ColumnarBatch] = new PartitionReader[ColumnarBatch] {
    private val batches = selection.open(partition.asInstanceOf[StoredPart].part)
      .getOrElse(throw new BlockdException("Lost", s"""a partition of "$name" is lost or out of reach. Write it again."""))
    private var batch: ColumnarBatch = _

    def next(): Boolean = batches.hasNext && { batch = batches.next(); true }
    def get(): ColumnarBatch = batch
    def close(): Unit = batches.close()
  }
}
