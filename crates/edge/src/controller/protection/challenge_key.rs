//! The key of the bot challenge, which the replicas share through the edge's Secret.

use std::convert::Infallible;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use towline_kube::{ReconcileLoop, Reconciled};
use towline_proxy::Proxy;
use towline_proxy::filter::challenge::ChallengeKey;

use crate::controller::Controller;

const NAME: &str = "challenge.key";
/// A shorter key could be guessed, and is replaced.
const MIN_BYTES: usize = 32;

fn stored(controller: &Controller) -> Option<String> {
    let snapshot = controller.watches.snapshot.lock();
    let secret = &snapshot.cluster.secrets.get(&controller.own_secret)?.secret;
    secret.text(|data| &data.challenge_key).filter(|key| key.len() >= MIN_BYTES)
}

/// Gives the proxy each version of the key. A key that is deleted stays in use until there is a new one.
pub(super) async fn follow(controller: &Controller, proxy: &Proxy) -> Infallible {
    let mut passes = ReconcileLoop::new(controller.settled.subscribe());
    let mut installed = None;
    loop {
        if let Some(key) = stored(controller).filter(|key| installed.as_ref() != Some(key)) {
            proxy.challenge_key().set(ChallengeKey::new(key.as_bytes()));
            installed = Some(key);
        }
        passes.wait(Reconciled::Done).await;
    }
}

async fn write_if_missing(controller: &Controller) -> Result<(), towline_kube::Error> {
    let secret = controller.own_secret_api();
    let seen = secret.read().await?;
    if seen.text(NAME).is_some_and(|key| key.len() >= MIN_BYTES) {
        return Ok(());
    }
    let key = BASE64.encode(towline_pki::random::<MIN_BYTES, [u8; MIN_BYTES]>());
    secret.write("towline-edge-challenge", NAME, &key, Some(&seen)).await
}

/// Makes the key once a route needs it. Only the leader runs this.
pub(crate) async fn create(controller: &Controller) -> Infallible {
    controller.until_asked_for(|sources| sources.has_challenge).await;
    let mut passes = controller.leader_loop();
    loop {
        if stored(controller).is_none()
            && let Err(error) = write_if_missing(controller).await
        {
            let secret = &controller.own_secret;
            tracing::warn!("cannot store the challenge's key in the Secret {secret}: {error}");
        }
        passes.wait(Reconciled::Done).await;
    }
}
