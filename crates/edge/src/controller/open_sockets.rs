//! A set of sockets, each of which serves a port table that can be replaced.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use towline_proxy::{Listener, PortTable, Proxy};
use towline_runtime::{bind_tcp, bind_udp};

/// How often a port that could not be opened is tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SocketKey {
    pub(super) address: SocketAddr,
    pub(super) is_udp: bool,
}

struct OpenSocket {
    table: Arc<ArcSwap<PortTable>>,
    serving: AbortHandle,
}

impl Drop for OpenSocket {
    fn drop(&mut self) {
        // The connections that are open outlive the socket, and must find no route.
        self.table.store(Arc::default());
        self.serving.abort();
    }
}

pub(super) struct OpenSockets<'a> {
    proxy: &'a Proxy,
    open: HashMap<SocketKey, OpenSocket>,
    serving: FuturesUnordered<Abortable<BoxFuture<'a, Infallible>>>,
}

impl<'a> OpenSockets<'a> {
    pub(super) fn new(proxy: &'a Proxy) -> Self {
        Self { proxy, open: HashMap::new(), serving: FuturesUnordered::new() }
    }

    /// Serves `table` on a socket, which is opened if need be.
    pub(super) fn serve(&mut self, key: SocketKey, table: &Arc<PortTable>) -> io::Result<()> {
        match self.open.entry(key) {
            Entry::Occupied(open) => open.get().table.store(table.clone()),
            Entry::Vacant(vacant) => {
                let table = Arc::new(ArcSwap::new(table.clone()));
                let (future, serving) = abortable(match key.is_udp {
                    true => self.proxy.serve_udp(bind_udp(key.address)?, table.clone()),
                    false => {
                        self.proxy.serve(Listener::port(bind_tcp(key.address)?, table.clone()))
                    }
                });
                self.serving.push(future);
                vacant.insert(OpenSocket { table, serving });
            }
        }
        Ok(())
    }

    /// Closes the sockets that are not wanted.
    pub(super) fn retain(&mut self, is_wanted: impl Fn(&SocketKey) -> bool) {
        self.open.retain(|key, _| is_wanted(key));
    }

    /// Takes connections for as long as it is polled.
    pub(super) async fn accept(&mut self) -> Infallible {
        while self.serving.next().await.is_some() {}
        std::future::pending().await
    }
}
