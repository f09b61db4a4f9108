use super::*;
use crate::codec::{BytesDecoder, BytesEncoder, compresses};

const FRAME: usize = BytesDecoder::FRAME_BYTES;

fn text(len: usize) -> Vec<u8> {
    (0..).flat_map(|line| format!("this is line {line}\n").into_bytes()).take(len).collect()
}

fn pack(bytes: &[u8], step: usize) -> Vec<u8> {
    let mut encoder = BytesEncoder::new(Vec::new());
    bytes.chunks(step).for_each(|piece| encoder.write_all(piece).unwrap());
    encoder.finish().unwrap()
}

fn open(packed: Vec<u8>) -> BytesDecoder {
    BytesDecoder::open(Arc::new(Buffer::from_vec(packed))).unwrap()
}

#[test]
fn sizes_around_a_frame_come_back() {
    for len in [0, 1, 100, FRAME - 1, FRAME, FRAME + 1, 3 * FRAME] {
        for plain in [text(len), noise(len)] {
            let decoder = open(pack(&plain, usize::MAX));
            assert_eq!(decoder.size(), len as u64);
            assert!(decoder.read_at(0, len).unwrap().as_slice() == plain);
            assert_eq!(decoder.read_at(1, len).unwrap_err().kind(), ErrorKind::Invalid);
        }
    }
}

#[test]
fn any_range_of_mixed_frames_comes_back_however_it_was_written() {
    let plain = [text(3 << 20), noise(17 << 20), text(FRAME + 5), noise(FRAME)].concat();
    let packed = pack(&plain, usize::MAX);
    assert!(packed == pack(&plain, 100_003));
    let decoder = open(packed);
    assert!(decoder.read_at(0, plain.len()).unwrap().as_slice() == plain);
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..100 {
        let start = random.usize(..plain.len());
        let len = random.usize(..=(plain.len() - start).min(1 << (round % 25)));
        assert!(decoder.read_at(start as u64, len).unwrap().as_slice() == &plain[start..][..len]);
    }
}

#[test]
fn only_what_compresses_is_compressed() {
    for len in [1 << 10, 1 << 20] {
        assert!(compresses(&text(len)) && pack(&text(len), len).len() < len / 2);
        assert!(!compresses(&noise(len)));
    }
    assert!(!compresses(&[]));
    assert!(pack(&noise(1024), 1024).len() <= 1024 + 32);
}

#[test]
fn small_value_takes_one_read() {
    let source = Watched::new(pack(&noise(1024), 1024), 1);
    assert_eq!(BytesDecoder::open(source).unwrap().read_at(0, 1024).unwrap().len(), 1024);
}

#[test]
fn damaged_frame_spoils_only_the_reads_that_touch_it() {
    let mut packed = pack(&noise(4 * FRAME), FRAME);
    packed[2 * FRAME + 9] ^= 1;
    let decoder = open(packed);
    assert!(decoder.read_at(0, 2 * FRAME).is_ok());
    for (offset, len) in [(0, 4 * FRAME), (2 * FRAME as u64, 1)] {
        let error = decoder.read_at(offset, len).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.to_string().contains("frame 2"), "{error}");
    }
}

#[test]
fn failed_write_keeps_its_kind_and_the_value_is_never_finished() {
    let mut encoder = BytesEncoder::new(FullOnce::default());
    let error = Error::from(encoder.write_all(&noise(FRAME)).unwrap_err());
    assert_eq!(error.kind(), ErrorKind::StoreFull);
    assert_eq!(encoder.finish().unwrap_err().kind(), ErrorKind::StoreFull);
}
