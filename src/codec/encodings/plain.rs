//! Arrow's buffers as they are. It suits every leaf.

use arrow_buffer::Buffer;

use super::{Input, Output, Shape};
use crate::types::Result;

pub fn encode(_: Shape, buffers: &[Buffer], out: &mut Output) -> Result<bool> {
    out.number(buffers.len());
    buffers.iter().for_each(|buffer| out.blob(buffer));
    Ok(true)
}

pub fn decode(_: Shape, input: &mut Input) -> Result<Vec<Buffer>> {
    // A copy is aligned, and does not keep all that was read with it alive.
    (0..input.number()?).map(|_| input.blob().map(Buffer::from_slice_ref)).collect()
}
