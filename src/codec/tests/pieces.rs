//! What is read in pieces: pages, the text of tokens, and the chunks of a local source.

use arrow_array::{cast::AsArray, types::Int64Type, *};
use arrow_schema::{DataType, Field};

use super::{
    tables::{batch, pack, unpack},
    *,
};
use crate::codec::{TableDecoder, encodings::Input, memory::Block, table::column};

fn decode(chunk: &[u8], plain_bytes: usize, data_type: &DataType) -> Result<ArrayRef, ErrorKind> {
    let input = Input::new(chunk, plain_bytes, Block::new(0).unwrap());
    column::decode_values(input, data_type, &[]).map_err(|error| error.kind())
}

struct Local(Arc<Watched>);

impl ReadAt for Local {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.read_into(offset, out)
    }

    fn is_local(&self) -> bool {
        true
    }
}

#[test]
fn local_source_gives_the_same_batches_from_only_the_bytes_wanted() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut group = |label| {
        let labels = Arc::new(DictionaryArray::<types::Int8Type>::from_iter(vec![label; 30_000]));
        let columns = (0..12).map(|number| match number % 4 {
            1 => (format!("c{number}"), labels.clone() as ArrayRef),
            _ => {
                let values = (0..30_000).map(|_| random.u64(..) >> (5 * number));
                (format!("c{number}"), Arc::new(UInt64Array::from_iter_values(values)) as _)
            }
        });
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let packed = pack(&[group("north"), group("south")]);
    let source = Watched::new(packed.clone(), usize::MAX);
    let decoder = TableDecoder::open(Arc::new(Local(source.clone()))).unwrap();
    let read = |columns| Vec::from_iter(decoder.batches(columns).unwrap().map(Result::unwrap));
    let whole = unpack(packed.clone());
    assert!(read(None) == whole);
    let twice = [11, 1, 10, 1];
    assert!(read(Some(&twice)) == Vec::from_iter(whole.iter().map(|b| b.project(&twice).unwrap())));

    source.take_reads();
    read(Some(&[5, 10, 11]));
    let wanted = [5, 10, 11].map(|column| decoder.usage()[column].stored_bytes as usize);
    assert_eq!(source.take_reads().iter().sum::<usize>(), wanted.iter().sum::<usize>());

    let failure = |source| {
        let decoder = TableDecoder::open(Arc::new(Local(source))).unwrap();
        Error::from(decoder.batches(None).unwrap().find_map(Result::err).unwrap()).kind()
    };
    let mut damaged = packed.clone();
    damaged[packed.len() / 2] ^= 1;
    assert_eq!(failure(Watched::new(damaged, usize::MAX)), ErrorKind::Corrupt);
    assert_eq!(failure(Watched::new(packed, 10)), ErrorKind::Unavailable);
}

#[test]
fn runs_of_every_length_cross_pieces() {
    let values = (0..500).flat_map(|run| std::iter::repeat_n(run * 7919 % 1000, run as usize));
    let table = [batch(Int64Array::from_iter_values(values))];
    assert!(unpack(pack(&table)) == table);
}

#[test]
fn runs_must_fill_their_page_exactly() {
    // Six rows as two runs of 7, whose lengths are a constant.
    let read = |length: u8| decode(&[6, 0, 6, 2, 2, 14, 2, length], 48, &DataType::Int64);
    assert_eq!(read(6).unwrap().as_primitive::<Int64Type>().values(), &[7; 6]);
    assert_eq!([4, 8, 5].map(|length| read(length).err()), [Some(ErrorKind::Corrupt); 3]);
}

#[test]
fn tokens_that_split_a_character_are_validated_once_joined() {
    // One string of two tokens, whose entries are the two bytes of "é".
    let read = |codes: u8| {
        let chunk = [1, 0, 0, 2, 10, 2, 2, 0, 0xc3, 0xa9, 2, 2, 2, 3, 0, 1, codes, 2, 4];
        decode(&chunk, 10, &DataType::Utf8)
    };
    assert_eq!(read(0b10).unwrap().as_string::<i32>().value(0), "é");
    assert_eq!(read(0b01).err(), Some(ErrorKind::Corrupt));
}

#[test]
fn string_may_not_end_within_a_character_of_a_whole_token() {
    // Two strings of one byte each, from the one token "é".
    let chunk = [2, 0, 0, 2, 10, 1, 2, 0, 0xc3, 0xa9, 2, 4, 1, 2, 0, 2, 2];
    assert!(decode(&chunk, 14, &DataType::Binary).is_ok());
    assert_eq!(decode(&chunk, 14, &DataType::Utf8).err(), Some(ErrorKind::Corrupt));
}

#[test]
fn list_offsets_may_not_fall() {
    // Three lists of three nulls in all. The four offsets are packed in two bits each.
    let lists = DataType::List(Arc::new(Field::new("item", DataType::Null, true)));
    let read = |offsets: u8| decode(&[3, 0, 3, 0, 2, offsets, 3, 0], 16, &lists).err();
    assert_eq!((read(0b11_10_01_00), read(0b11_01_10_00)), (None, Some(ErrorKind::Corrupt)));
}
