//! Blanks tokens out of a response as it streams. Its length stays the same.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem;

#[derive(Default)]
pub(crate) struct Scrubber {
    pub secrets: Vec<String>,
    held: Vec<u8>,
}

impl Scrubber {
    pub(crate) fn blank_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut().filter(|_| !self.secrets.is_empty()) {
            let mut bytes = value.as_bytes().to_vec();
            self.blank(&mut bytes);
            *value = HeaderValue::try_from(bytes).unwrap_or(HeaderValue::from_static(""));
        }
    }

    fn blank(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            let found: Vec<_> = memmem::find_iter(bytes, secret).collect();
            for at in found {
                bytes.iter_mut().skip(at).take(secret.len()).for_each(|byte| *byte = b'*');
            }
        }
    }

    /// Holds back as much as a secret is long. Holding less for other text would tell the sandbox
    /// whether it had guessed the start of one. No secret has a line break, so whole lines pass at once.
    fn push(&mut self, chunk: Bytes) -> Bytes {
        let Some(longest) = self.secrets.iter().map(String::len).max() else { return chunk };
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(&chunk);
        self.blank(&mut bytes);
        let last_line = memchr::memrchr2(b'\n', b'\r', &bytes).map_or(0, |at| at + 1);
        self.held = bytes.split_off(bytes.len().saturating_sub(longest).max(last_line));
        bytes.into()
    }
}

/// A response's body without its secrets.
pub(crate) struct Scrubbed {
    body: Option<Incoming>,
    scrubber: Scrubber,
    trailers: Option<HeaderMap>,
}

impl Scrubbed {
    pub(crate) fn new(body: Incoming, scrubber: Scrubber) -> Self {
        Self { body: Some(body), scrubber, trailers: None }
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
        };
        let data =
            match ready!(Pin::new(body).poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.scrubber.push(data),
                end => {
                    let mut trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    trailers.iter_mut().for_each(|trailers| self.scrubber.blank_headers(trailers));
                    (self.body, self.trailers) = (None, trailers);
                    std::mem::take(&mut self.scrubber.held).into()
                }
            };
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    /// gRPC reports an error in headers that end the stream.
    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
            && self.scrubber.held.is_empty()
            && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::Scrubber;

    #[test]
    fn what_is_held_back_does_not_depend_on_the_secret() {
        let passed = |text: &'static str| {
            Scrubber { secrets: vec!["token-1".into()], held: Vec::new() }.push(text.into())
        };
        assert_eq!(passed("a guess: tok"), passed("a guess: xyz"));
    }

    #[test]
    fn no_cut_of_the_stream_lets_a_secret_through() {
        let text = b"to-token-1 token-1token-1 token-";
        for size in 1..=text.len() {
            let mut scrubber = Scrubber { secrets: vec!["token-1".into()], held: Vec::new() };
            let mut seen: Vec<u8> =
                text.chunks(size).flat_map(|chunk| scrubber.push(chunk.to_vec().into())).collect();
            seen.extend(scrubber.held);
            assert_eq!(seen, b"to-******* ************** token-", "{size}");
        }
    }
}
