//! The stores that a replica has open, and the layout that it last saw.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Origin, Store};
use crate::crypto::MasterKey;
use crate::names::{StoreName, Time};
use crate::records::Layout;
use crate::store_url::StoreUrl;

pub(crate) struct Stores {
    key: Arc<MasterKey>,
    origin: Origin,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    layout: Arc<Layout>,
    open: BTreeMap<StoreName, Arc<Store>>,
    /// Whether the URLs of the open stores win over the layout's. They do while the service starts, because a
    /// store may have moved.
    keeps_urls: bool,
}

impl Stores {
    pub(crate) fn new(key: Arc<MasterKey>) -> Self {
        Self {
            key,
            origin: Origin::default(),
            state: RwLock::new(State { keeps_urls: true, ..State::default() }),
        }
    }

    /// Opens a store that is not in the set, and starts to monitor it.
    pub(crate) fn open(&self, name: &StoreName, url: &StoreUrl) -> Arc<Store> {
        let store =
            Arc::new(Store::new(name.clone(), url.clone(), self.key.clone(), self.origin.clone()));
        tokio::spawn(Store::monitor(Arc::downgrade(&store)));
        store
    }

    /// Adds a store that the layout may not have yet.
    pub(crate) fn insert(&self, store: Arc<Store>) {
        self.state.write().open.insert(store.name.clone(), store);
    }

    /// Ends the start. From now on, the layout alone says which stores there are.
    pub(crate) fn follow_layout_alone(&self) {
        let mut state = self.state.write();
        state.keeps_urls = false;
        self.align(&mut state);
    }

    /// From now on, a store that has been marked with another origin is not used.
    pub(crate) fn set_origin(&self, origin: Time) {
        *self.origin.lock() = Some(origin);
    }

    /// Takes up a layout that has been read from the index.
    pub(crate) fn follow(&self, layout: &Layout) {
        if *self.state.read().layout != *layout {
            if !layout.stores.is_empty() {
                self.set_origin(layout.origin);
            }
            let mut state = self.state.write();
            state.layout = Arc::new(layout.clone());
            self.align(&mut state);
        }
    }

    fn align(&self, State { layout, open, keeps_urls }: &mut State) {
        open.retain(|name, store| {
            *keeps_urls || layout.stores.get(name).is_some_and(|entry| entry.url == store.url)
        });
        for (name, entry) in &layout.stores {
            open.entry(name.clone()).or_insert_with(|| self.open(name, &entry.url));
        }
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        self.state.read().layout.clone()
    }

    pub(crate) fn get(&self, name: &StoreName) -> Option<Arc<Store>> {
        self.state.read().open.get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Store>> {
        self.state.read().open.values().cloned().collect()
    }

    /// Returns those of the named stores that can be written, in the same order.
    pub(crate) async fn writable(
        &self,
        names: impl IntoIterator<Item = &StoreName>,
    ) -> Vec<Arc<Store>> {
        let named: Vec<_> = names.into_iter().filter_map(|name| self.get(name)).collect();
        let mut writable = Vec::new();
        for store in named {
            if store.known_health().await.is_writable() {
                writable.push(store);
            }
        }
        writable
    }
}
