//! Reads the commands at the start of a push (gitprotocol-pack(5)), and lets the pack stream on.

use std::pin::Pin;
use std::task::{Context, Poll};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming};

use crate::observer::{Observer, Push};
use crate::pool::RequestBody;

const MAX_COMMAND_BYTES: usize = 1 << 20;

/// The whole body, if it only creates or moves branches other than `closed`, and `observer` agrees.
pub(crate) async fn checked(
    mut body: Incoming,
    closed: &[String],
    observer: &dyn Observer,
) -> Result<RequestBody, String> {
    let (mut start, mut at) = (Vec::new(), 0);
    loop {
        let length = start
            .get(at..at + 4)
            .map(|hex| usize::from_str_radix(&String::from_utf8_lossy(hex), 16));
        match length.map(|length| length.map(|length| (length, start.get(at + 4..at + length)))) {
            Some(Ok((0, _))) => {
                return Ok(Resumed { start: Some(start.into()), rest: body }.boxed_unsync());
            }
            Some(Ok((length, Some(line)))) => {
                check_command(&String::from_utf8_lossy(line), closed, observer)?;
                at += length;
            }
            None | Some(Ok((5.., None))) if start.len() <= MAX_COMMAND_BYTES => {
                let frame = body.frame().await.and_then(Result::ok).ok_or("the push is cut off")?;
                start.extend(frame.into_data().unwrap_or_default());
            }
            _ => return Err("it is not a push as git sends it".into()),
        }
    }
}

fn check_command(line: &str, closed: &[String], observer: &dyn Observer) -> Result<(), String> {
    let words: Vec<_> = line.split('\0').next().unwrap_or_default().trim_end().split(' ').collect();
    let is_id = |id: &str| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    match words.as_slice() {
        ["shallow", id] if is_id(id) => Ok(()),
        [old, new, name] if is_id(old) && is_id(new) => match name.strip_prefix("refs/heads/") {
            _ if new.bytes().all(|digit| digit == b'0') => Err(format!("it deletes {name}")),
            Some(branch) if !closed.iter().any(|own| own.eq_ignore_ascii_case(branch)) => {
                observer.objection_to_push(&Push { old, new, branch }).map_or(Ok(()), Err)
            }
            _ => Err(format!(
                "only a branch other than the default one may be pushed, and this is {name}"
            )),
        },
        _ => Err("it is not a push as git sends it".into()),
    }
}

/// A body whose start has been read.
struct Resumed {
    start: Option<Bytes>,
    rest: Incoming,
}

impl Body for Resumed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.start.take() {
            Some(start) => Poll::Ready(Some(Ok(Frame::data(start)))),
            None => Pin::new(&mut self.rest).poll_frame(context),
        }
    }
}
