//! Just enough DNS over TCP to answer a tool's own resolver. No query goes any further.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::model::net::Target;

const HEADER: usize = 12;
const ADDRESS_RECORD: [u8; 4] = [0, 1, 0, 1];
const NO_SUCH_NAME: u8 = 3;

pub(super) async fn serve(
    tool: &mut TcpStream,
    address_of: impl Fn(Target) -> Option<Ipv4Addr>,
) -> io::Result<()> {
    loop {
        let mut query = vec![0; tool.read_u16().await?.into()];
        tool.read_exact(&mut query).await?;
        let response = respond(&query, &address_of).ok_or(io::ErrorKind::InvalidData)?;
        tool.write_all(&[&(response.len() as u16).to_be_bytes()[..], &response].concat()).await?;
    }
}

fn respond(query: &[u8], address_of: impl Fn(Target) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*query.get(at).filter(|_| at < HEADER + 256)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?));
        at += 1 + length;
    }
    let question = query.get(HEADER..at + 5)?;
    let address = Target::parse(&labels.join(".")).and_then(address_of);
    let answer = address.filter(|_| question.ends_with(&ADDRESS_RECORD));

    // The query's id; a response from a server that recurses; one question, and one answer or none.
    let code = if address.is_some() { 0 } else { NO_SUCH_NAME };
    let mut response =
        vec![query[0], query[1], 0x81, 0x80 | code, 0, 1, 0, answer.is_some().into(), 0, 0, 0, 0];
    response.extend(question);
    if let Some(address) = answer {
        // A pointer to the question's name, the type and class, a minute to live, and four bytes of data.
        response.extend(
            [0xC0, HEADER as u8]
                .into_iter()
                .chain(ADDRESS_RECORD)
                .chain([0, 0, 0, 60, 0, 4])
                .chain(address.octets()),
        );
    }
    Some(response)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    #[test]
    fn a_query_is_answered_whole_or_not_at_all() {
        let query = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";
        let known = |name| (name == Target::Name("a.test".into())).then_some(Ipv4Addr::new(1, 2, 3, 4));
        let response = respond(query, known).unwrap();
        assert!(
            response.starts_with(b"\x12\x34\x81\x80\0\x01\0\x01") && response.ends_with(&[0, 4, 1, 2, 3, 4])
        );
        assert!((0..query.len()).all(|length| respond(&query[..length], known).is_none()));
    }

    proptest! {
        #![proptest_config(cases(256))]

        #[test]
        fn a_response_repeats_its_query_and_has_the_address_if_asked(
            id: [u8; 2],
            name in r"([a-zA-Z]{1,63}\.){0,2}(test|TEST|other)",
            kind in select(&[1_u8, 28][..]),
            extra in some(any::<u8>(), 12),
            at: Pick,
        ) {
            let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
            let question: Vec<u8> = labels.chain([0, 0, kind, 0, 1]).collect();
            let query = [&id[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &question].concat();
            let (asked, is_known) = (Target::Name(name.to_lowercase()), !name.ends_with("other"));
            let known = |name| (name == asked && is_known).then_some(Ipv4Addr::new(1, 2, 3, 4));
            prop_assert_eq!(respond(&query[..at.index(query.len())], known), None);

            let response = respond(&[&query[..], &extra].concat(), known).unwrap();
            let (has_answer, answer) = (is_known && kind == 1, &response[query.len()..]);
            prop_assert_eq!((&response[..2], &response[HEADER..query.len()]), (&id[..], &question[..]));
            prop_assert_eq!((response[3] & 15 == 0, response[7]), (is_known, u8::from(has_answer)));
            let is_right = if has_answer { answer.ends_with(&[0, 4, 1, 2, 3, 4]) } else { answer.is_empty() };
            prop_assert!(is_right);
        }
    }
}
