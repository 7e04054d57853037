//! A large result that its handler returns whole.

use std::time::Instant;

use crate::Result;
use crate::client::Client;
use crate::contenders::{RMCP, TOOLBAY_RUST, connect_all};
use crate::report::{Row, Unit};
use crate::rounds::interleave_for;
use crate::workspace::Workspace;

const BYTES: usize = 16 << 20;
const PIECE: usize = 64 << 10;

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let field = [TOOLBAY_RUST, RMCP];
    let mut clients = connect_all(&field, workspace, "")?;
    let (expected, mut piece) = (vec![b'x'; PIECE], vec![0; PIECE]);
    let times = interleave_for(21, &mut clients, |client| {
        let (start, mut matched) = (Instant::now(), 0);
        client.call("blob", format_args!(r#"{{"bytes":{BYTES}}}"#))?;
        let rest = client.reply_or_drain(|text| {
            while matched < BYTES && text.read_exact(&mut piece).is_ok() && piece == expected {
                matched += PIECE;
            }
            Ok(())
        })?;
        if matched < BYTES || !rest.text.is_empty() {
            return Err("the result is wrong".into());
        }
        Ok(start.elapsed().as_secs_f64())
    })?;
    clients.into_iter().try_for_each(Client::close)?;
    Ok(vec![Row::against("16 MiB result from Rust", Unit::Seconds, &field, &times).aiming_at(1.0)])
}
