//! The methods of `Native.scala`: the Rust client, for Spark's driver and its executors.

mod batches;
mod calls;
mod handles;
mod types;

use std::panic::{self, AssertUnwindSafe};

use arrow_array::{RecordBatchIterator, RecordBatchReader};
use blockd::{Error, ErrorKind, Result};
use jni::{
    JNIEnv,
    objects::{JByteArray, JLongArray, JObject, JString, JThrowable, JValue},
    sys::jlong,
};

use crate::batches::Scan;

const EXCEPTION: &str = "org/apache/spark/sql/blockd/BlockdException";

fn from_java(error: jni::errors::Error) -> Error {
    Error::new(ErrorKind::Function, error.to_string())
}

/// Turns an error or a panic into an exception. One that Java's own code threw is left as it is.
fn throwing<'a, T: Default>(
    env: &mut JNIEnv<'a>,
    work: impl FnOnce(&mut JNIEnv<'a>) -> Result<T>,
) -> T {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(env)));
    let panicked = |_| Err(Error::new(ErrorKind::Io, "an internal check of blockd failed"));
    outcome.unwrap_or_else(panicked).unwrap_or_else(|error| {
        // If this fails, an exception is pending already.
        let _ = throw(env, &error);
        T::default()
    })
}

fn throw(env: &mut JNIEnv, error: &Error) -> jni::errors::Result<()> {
    if env.exception_check()? {
        return Ok(());
    }
    let (kind, message) =
        (env.new_string(format!("{:?}", error.kind()))?, env.new_string(error.to_string())?);
    let arguments = [JValue::from(&kind), JValue::from(&message)];
    let exception =
        env.new_object(EXCEPTION, "(Ljava/lang/String;Ljava/lang/String;)V", &arguments)?;
    env.throw(JThrowable::from(exception))
}

fn parse<T: serde::de::DeserializeOwned>(env: &mut JNIEnv, json: &JString) -> Result<T> {
    let text: String = env.get_string(json).map_err(from_java)?.into();
    serde_json::from_str(&text).map_err(|cause| Error::invalid(format!("{cause} in {text}")))
}

fn schema_from(env: &JNIEnv, bytes: &JByteArray) -> Result<arrow_schema::SchemaRef> {
    types::read_schema(&env.convert_byte_array(bytes).map_err(from_java)?)
}

fn words_from(env: &JNIEnv, array: &JLongArray) -> jni::errors::Result<Vec<i64>> {
    let mut words = vec![0; env.get_array_length(array)? as usize];
    env.get_long_array_region(array, 0, &mut words).map(|()| words)
}

/// The batches that a `Feed` gives.
fn pull<'a>(
    env: &'a mut JNIEnv,
    schema: arrow_schema::SchemaRef,
    feed: &'a JObject,
) -> impl RecordBatchReader + 'a {
    let columns = schema.clone();
    let mut next = move || -> Result<_> {
        let words = env.with_local_frame(4, |env| {
            let layout = JLongArray::from(env.call_method(feed, "nextLayout", "()[J", &[])?.l()?);
            (!layout.is_null()).then(|| words_from(env, &layout)).transpose()
        });
        // SAFETY: a `Feed` keeps the buffers of a layout as they are until its next call.
        words
            .map_err(from_java)?
            .map(|words| unsafe { batches::import(&columns, &words) })
            .transpose()
    };
    RecordBatchIterator::new(
        std::iter::from_fn(move || next().map_err(Into::into).transpose()).fuse(),
        schema,
    )
}

/// Makes one of the driver's calls, and answers in JSON.
#[unsafe(no_mangle)]
pub extern "system" fn Java_org_apache_spark_sql_blockd_Native_00024_call<'a>(
    mut env: JNIEnv<'a>,
    _: JObject,
    request: JString,
) -> JString<'a> {
    throwing(&mut env, |env| {
        let answer = parse::<calls::Call>(env, &request)?.make()?;
        env.new_string(answer.to_string()).map_err(from_java)
    })
}

/// Stores the batches of a feed as a partition.
#[unsafe(no_mangle)]
pub extern "system" fn Java_org_apache_spark_sql_blockd_Native_00024_write(
    mut env: JNIEnv,
    _: JObject,
    target: JString,
    schema: JByteArray,
    feed: JObject,
) {
    throwing(&mut env, |env| {
        let (target, schema) = (parse::<calls::Part>(env, &target)?, schema_from(env, &schema)?);
        target.write(pull(env, schema, &feed))
    })
}

/// Starts a scan of some columns of a partition, as the types of `schema`. It is zero if the
/// partition is not stored.
#[unsafe(no_mangle)]
pub extern "system" fn Java_org_apache_spark_sql_blockd_Native_00024_open(
    mut env: JNIEnv,
    _: JObject,
    source: JString,
    columns: JString,
    schema: JByteArray,
) -> jlong {
    throwing(&mut env, |env| {
        let (source, columns) =
            (parse::<calls::Part>(env, &source)?, parse::<Vec<usize>>(env, &columns)?);
        let Some(batches) = source.read(&columns)? else { return Ok(0) };
        Ok(handles::keep(Scan::new(batches, schema_from(env, &schema)?)))
    })
}

/// The layout of a scan's next batch, or null. It is valid until the next call on that scan.
#[unsafe(no_mangle)]
pub extern "system" fn Java_org_apache_spark_sql_blockd_Native_00024_next<'a>(
    mut env: JNIEnv<'a>,
    _: JObject,
    scan: jlong,
) -> JLongArray<'a> {
    throwing(&mut env, |env| {
        let Some(words) = handles::with(scan, Scan::next_layout)? else {
            return Ok(JLongArray::default());
        };
        let layout = env.new_long_array(words.len() as i32).map_err(from_java)?;
        env.set_long_array_region(&layout, 0, &words).map_err(from_java).map(|()| layout)
    })
}

/// Lets go of a handle of any kind. Doing so twice is harmless.
#[unsafe(no_mangle)]
pub extern "system" fn Java_org_apache_spark_sql_blockd_Native_00024_close(
    mut env: JNIEnv,
    _: JObject,
    handle: jlong,
) {
    throwing(&mut env, |_| {
        handles::close(handle);
        Ok(())
    })
}
