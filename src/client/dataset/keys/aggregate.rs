//! One value for each group. Nulls are left out, and a group with nothing else gives null.

use std::{fmt, str::FromStr, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, Int64Array, PrimitiveArray,
    cast::AsArray,
    new_null_array,
    types::{Decimal128Type, DecimalType, Float64Type, Int64Type, UInt64Type},
};
use arrow_cast::cast;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, SortOptions};

use super::{expanded, groups::Groups};
use crate::types::{Error, Result};

/// How the values of a group become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    /// Of integers, a 64-bit integer; overflow is an error.
    Sum,
    /// Of any type that has an order. NaN is above every number.
    Min,
    /// As [`Self::Min`].
    Max,
    /// How many are not null.
    Count,
    /// A 64-bit float.
    Mean,
}

/// One column of the result of [`reduce_by_key`](crate::Dataset::reduce_by_key).
#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The column to read.
    pub column: String,
    /// What to make of it.
    pub aggregate: Aggregate,
    /// The column to write.
    pub output: String,
}

impl Aggregate {
    const ALL: [Self; 5] = [Self::Sum, Self::Min, Self::Max, Self::Count, Self::Mean];

    /// Of a column, whose name the result keeps.
    pub fn of(self, column: &str) -> Aggregation {
        Aggregation { column: column.into(), aggregate: self, output: column.into() }
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found =
            Self::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            let all = Self::ALL.map(|known| known.to_string()).join(", ");
            Error::invalid(format!("unknown aggregate {text:?}. There are {all}."))
        })
    }
}

/// Calls `add` with the total of its group for each value that is not null.
fn fold<T: ArrowPrimitiveType, A: Copy + Default>(
    columns: &[ArrayRef],
    as_type: &DataType,
    groups: &Groups,
    add: impl Fn(A, T::Native) -> A,
) -> Result<Vec<Option<A>>> {
    let mut totals = vec![None::<A>; groups.len()];
    for (column, groups) in columns.iter().zip(&groups.of_rows) {
        let column = cast(column, as_type)?;
        let values = column.as_primitive::<T>().values();
        let mut add_row = |row: usize| {
            let total = &mut totals[groups[row] as usize];
            *total = Some(add(total.unwrap_or_default(), values[row]));
        };
        match column.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(&mut add_row),
            None => (0..values.len()).for_each(&mut add_row),
        }
    }
    Ok(totals)
}

fn exact_sum<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>>(
    columns: &[ArrayRef],
    as_type: DataType,
    groups: &Groups,
) -> Result<PrimitiveArray<T>> {
    // The lowest value stands for an overflow, and is then kept. No type's sum can be that.
    let add = |total: i128, value: T::Native| match total {
        i128::MIN => total,
        _ => total.checked_add(value.into()).unwrap_or(i128::MIN),
    };
    let largest = Decimal128Type::MAX_FOR_EACH_PRECISION[38];
    let narrow = |total: i128| {
        let narrowed =
            T::Native::try_from(total).ok().filter(|_| (-largest..=largest).contains(&total));
        narrowed.ok_or_else(|| {
            Error::invalid(format!("its sum overflows {as_type}. Cast it to a float."))
        })
    };
    let totals = fold::<T, _>(columns, &as_type, groups, add)?;
    let totals = totals.into_iter().map(|total| total.map(narrow).transpose());
    Ok(totals.collect::<Result<PrimitiveArray<T>>>()?.with_data_type(as_type))
}

pub fn float_sum(columns: &[ArrayRef], groups: &Groups) -> Result<ArrayRef> {
    let data_type = expanded(&columns[0].slice(0, 0))?.data_type().clone();
    if !(data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::Null)) {
        return Err(Error::invalid(format!("its type is {data_type}, not a number")));
    }
    let totals = fold::<Float64Type, f64>(columns, &DataType::Float64, groups, |a, b| a + b)?;
    Ok(Arc::new(PrimitiveArray::<Float64Type>::from_iter(totals)))
}

pub fn sum(columns: &[ArrayRef], groups: &Groups) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match *expanded(&columns[0].slice(0, 0))?.data_type() {
        Null => new_null_array(&Null, groups.len()),
        Boolean | Int8 | Int16 | Int32 | Int64 => {
            Arc::new(exact_sum::<Int64Type>(columns, Int64, groups)?)
        }
        UInt8 | UInt16 | UInt32 | UInt64 => {
            Arc::new(exact_sum::<UInt64Type>(columns, UInt64, groups)?)
        }
        Duration(unit) => cast(&exact_sum::<Int64Type>(columns, Int64, groups)?, &Duration(unit))?,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
            Arc::new(exact_sum::<Decimal128Type>(columns, Decimal128(38, scale), groups)?)
        }
        Decimal256(..) => {
            return Err(Error::invalid("its type is Decimal256. Cast it to another."));
        }
        _ => float_sum(columns, groups)?,
    })
}

pub fn count(columns: &[ArrayRef], groups: &Groups) -> Result<ArrayRef> {
    let mut counts = vec![0_i64; groups.len()];
    for (column, groups) in columns.iter().zip(&groups.of_rows) {
        match column.logical_nulls() {
            Some(nulls) => nulls.valid_indices().for_each(|row| counts[groups[row] as usize] += 1),
            None => groups.iter().for_each(|&group| counts[group as usize] += 1),
        }
    }
    Ok(Arc::new(Int64Array::from(counts)))
}

/// The least of each group or, if `descending`, the greatest.
pub fn first_in_order(columns: &[ArrayRef], groups: &Groups, descending: bool) -> Result<ArrayRef> {
    // A NaN with its sign set would sort below every number.
    let columns = columns.iter().map(super::groups::canonical).collect::<Result<Vec<_>>>()?;
    let options = SortOptions { descending, nulls_first: false };
    let field = SortField::new_with_options(columns[0].data_type().clone(), options);
    let converter = RowConverter::new(vec![field])?;
    let rows = columns.into_iter().map(|column| converter.convert_columns(&[column]));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    let mut firsts = vec![None; groups.len()];
    for (row, &group) in rows.iter().flatten().zip(groups.of_rows.iter().flatten()) {
        let first = &mut firsts[group as usize];
        if first.is_none_or(|first| row < first) {
            *first = Some(row);
        }
    }
    Ok(converter.convert_rows(firsts.into_iter().flatten())?.swap_remove(0))
}
