//! What tools/toolbay_sdk/stream.py sends: numbered blocks of counters, so that a lost, repeated or moved
//! piece shows.

use std::io::Read;
use std::ops::Range;

use crate::Result;

/// The size of a block as the tool yields it.
pub(crate) const BLOCK: usize = 64 * 1024;

pub(crate) struct Pattern {
    /// A block as it arrives, less its number.
    body: Vec<u8>,
}

impl Pattern {
    /// The text stream, escaped as in a JSON string.
    pub(crate) fn text() -> Pattern {
        let lines: String = (1..1024).map(|line| format!("{line:063}\\n")).collect();
        Pattern { body: format!("\\n{lines}").into() }
    }

    pub(crate) fn binary() -> Pattern {
        Pattern { body: [b'\n'].into_iter().chain((16..16384).flat_map(u32::to_be_bytes)).collect() }
    }

    pub(crate) fn check(&self, source: &mut dyn Read, blocks: Range<usize>) -> Result<()> {
        let mut block = vec![0; 63 + self.body.len()];
        for index in blocks {
            source.read_exact(&mut block).map_err(|error| format!("cannot read block {index}: {error}"))?;
            if block.strip_prefix(format!("{index:063}").as_bytes()) != Some(&self.body) {
                return Err(format!("block {index} of the stream is damaged").into());
            }
        }
        Ok(())
    }
}
