//! The shuffle hash. It is of logical values, and is fixed in `format-spec/shuffle.md`.

use std::ops::Range;

use arrow_array::{
    Array, ArrayRef, OffsetSizeTrait, RecordBatch,
    cast::AsArray,
    types::{ArrowPrimitiveType, Decimal128Type, Float64Type, Int64Type, UInt64Type},
};
use arrow_cast::cast;
use arrow_schema::{DataType, TimeUnit};
use twox_hash::XxHash3_64;

use super::expanded;
use crate::types::{Context, Error, Result};

const NULL: u64 = 0x9e37_79b9_7f4a_7c15;
const NAN: u64 = 0x7ff8_0000_0000_0000;
const NANOSECONDS_A_DAY: i128 = 86_400_000_000_000;

/// SplitMix64's finaliser.
fn mix(mut x: u64) -> u64 {
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn fold(so_far: u64, value: u64) -> u64 {
    mix(so_far.wrapping_add(value))
}

fn integer(n: i128) -> u64 {
    n as u64 ^ mix((n >> 64) as u64)
}

fn float(x: f64) -> u64 {
    match x {
        _ if x.is_nan() => NAN,
        _ if x.fract() == 0.0 && x.abs() < 2_f64.powi(127) => integer(x as i128),
        _ => x.to_bits(),
    }
}

fn decimal(mut digits: i128, mut scale: i8) -> u64 {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    match scale {
        ..=0 => integer(digits.wrapping_mul(10_i128.wrapping_pow(scale.unsigned_abs().into()))),
        _ => fold(mix(integer(digits)), scale as u64),
    }
}

pub fn partition_of_each_row(keys: &RecordBatch, partitions: u32) -> Result<Vec<u32>> {
    let mut hashes = vec![0; keys.num_rows()];
    for (column, field) in keys.columns().iter().zip(keys.schema_ref().fields()) {
        let values =
            values(column).context(|| format!("cannot use {:?} as a key", field.name()))?;
        hashes.iter_mut().zip(values).for_each(|(hash, value)| *hash = fold(*hash, value));
    }
    Ok(hashes
        .iter()
        .map(|&hash| ((u128::from(hash) * u128::from(partitions)) >> 64) as u32)
        .collect())
}

/// The hash of each value.
fn values(column: &ArrayRef) -> Result<Vec<u64>> {
    use DataType::*;
    let scaled =
        |factor: i128| each::<Int64Type>(column, &Int64, |n| integer(i128::from(n) * factor));
    let mut hashes = match column.data_type() {
        Null => vec![NULL; column.len()],
        Dictionary(..) | RunEndEncoded(..) => return values(&expanded(column)?),
        Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => scaled(1)?,
        UInt64 => each::<UInt64Type>(column, &UInt64, |n| integer(n.into()))?,
        Float16 | Float32 | Float64 => each::<Float64Type>(column, &Float64, float)?,
        &(Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale)) => {
            each::<Decimal128Type>(column, &Decimal128(38, scale), |digits| decimal(digits, scale))?
        }
        Date32 => scaled(NANOSECONDS_A_DAY)?,
        Date64 => scaled(nanoseconds(TimeUnit::Millisecond))?,
        Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => {
            scaled(nanoseconds(*unit))?
        }
        Utf8 => strings(column.as_string::<i32>()),
        LargeUtf8 => strings(column.as_string::<i64>()),
        Utf8View => strings(column.as_string_view()),
        Binary => strings(column.as_binary::<i32>()),
        LargeBinary => strings(column.as_binary::<i64>()),
        BinaryView => strings(column.as_binary_view()),
        FixedSizeBinary(_) => strings(column.as_fixed_size_binary()),
        List(_) => lists::<i32>(column)?,
        LargeList(_) => lists::<i64>(column)?,
        FixedSizeList(item, _) => lists::<i64>(&cast(column, &LargeList(item.clone()))?)?,
        Struct(_) => {
            let mut hashes = vec![0; column.len()];
            for field in column.as_struct().columns() {
                hashes.iter_mut().zip(values(field)?).for_each(|(hash, v)| *hash = fold(*hash, v));
            }
            hashes
        }
        other => return Err(Error::invalid(format!("its type is {other}. Cast it to another."))),
    };
    if let Some(nulls) = column.nulls() {
        hashes.iter_mut().zip(nulls).filter(|(_, is_valid)| !is_valid).for_each(|(h, _)| *h = NULL);
    }
    Ok(hashes)
}

fn nanoseconds(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

fn each<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    as_type: &DataType,
    hash: impl Fn(T::Native) -> u64,
) -> Result<Vec<u64>> {
    Ok(cast(column, as_type)?
        .as_primitive::<T>()
        .values()
        .iter()
        .map(|&value| hash(value))
        .collect())
}

fn strings<'a, S: AsRef<[u8]> + ?Sized + 'a>(
    column: impl IntoIterator<Item = Option<&'a S>>,
) -> Vec<u64> {
    column
        .into_iter()
        .map(|text| text.map_or(NULL, |text| XxHash3_64::oneshot(text.as_ref())))
        .collect()
}

fn lists<O: OffsetSizeTrait>(column: &ArrayRef) -> Result<Vec<u64>> {
    let lists = column.as_list::<O>();
    let offsets = lists.offsets();
    let (first, last) = (offsets[0].as_usize(), offsets[lists.len()].as_usize());
    let items = values(&lists.values().slice(first, last - first))?;
    let hash = |range: Range<usize>| {
        items[range.clone()].iter().fold(range.len() as u64, |h, &v| fold(h, v))
    };
    Ok(offsets
        .windows(2)
        .map(|ends| hash(ends[0].as_usize() - first..ends[1].as_usize() - first))
        .collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Float64Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn examples_in_the_specification_are_what_is_computed() {
        let keys: [(&str, ArrayRef); 4] = [
            ("7, 7.0 or 7.00", Arc::new(Float64Array::from(vec![7.0]))),
            ("-1", Arc::new(Int64Array::from(vec![-1]))),
            ("null", Arc::new(Int64Array::from(vec![None]))),
            ("`\"spark\"`", Arc::new(StringArray::from(vec!["spark"]))),
        ];
        for (label, key) in keys {
            let hash = values(&key).unwrap()[0];
            let batch = RecordBatch::try_from_iter([("key", key)]).unwrap();
            let partition = partition_of_each_row(&batch, 1000).unwrap()[0];
            let row =
                format!("| {label} | `{hash:016x}` | `{:016x}` | {partition} |", fold(0, hash));
            assert!(include_str!("../../../../format-spec/shuffle.md").contains(&row), "{row}");
        }
    }
}
