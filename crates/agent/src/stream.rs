//! Two ways to answer one of a link's streams: with a refusal, or with a TCP connection.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use tokio::net::TcpStream;
use towline_api::Status;
use towline_tunnel::{Responder, StreamError, StreamReceiver, splice};

/// A link's memory budget for uploads that the API server has not read yet.
pub(crate) const MAX_UNREAD_BYTES: usize = 64 << 20;
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn refuse(responder: Responder, status: Status) -> Result<(), StreamError> {
    responder.reply(status.to_response().map(Full::<Bytes>::from)).await
}

/// Joins a stream to a new connection to `HOST:PORT`.
pub(crate) async fn splice_to(
    address: &str,
    receiver: StreamReceiver,
    responder: Responder,
) -> Result<(), StreamError> {
    let dialled = tokio::time::timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await;
    match dialled.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into())) {
        Ok(socket) => {
            let _ = socket.set_nodelay(true);
            splice(socket, receiver, responder.respond(Response::new(()))?).await;
            Ok(())
        }
        Err(error) => {
            refuse(responder, Status::bad_gateway(format!("cannot reach {address}: {error}"))).await
        }
    }
}
