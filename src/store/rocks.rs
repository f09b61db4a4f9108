//! What both RocksDB databases have in common.

use rocksdb::{BlockBasedOptions, DBCompressionType, LogLevel, Options};

use crate::types::{Error, ErrorKind};

/// Small, quiet when idle, and uncompressed, since values arrive packed.
pub fn options(table: &BlockBasedOptions) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_block_based_table_factory(table);
    options.set_compression_type(DBCompressionType::None);
    options.set_max_open_files(128);
    options.set_max_file_opening_threads(1);
    options.set_skip_stats_update_on_db_open(true);
    // A full disk recovers only once a whole write buffer fits.
    options.set_write_buffer_size(8 << 20);
    options.set_manifest_preallocation_size(0);
    options.set_max_manifest_file_size(16 << 20);
    options.set_ttl(0);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        let (kind, message) = (error.kind(), error.into_string());
        let kind = match kind {
            rocksdb::ErrorKind::Corruption => ErrorKind::Corrupt,
            // RocksDB's C interface gives the cause only as text.
            _ if message.contains("No space left") || message.contains("quota exceeded") => {
                ErrorKind::StoreFull
            }
            _ => ErrorKind::Io,
        };
        Self::new(kind, message)
    }
}
