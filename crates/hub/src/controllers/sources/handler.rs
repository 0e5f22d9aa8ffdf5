//! The registry's handler for Repositories.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use towline_api::Status;
use towline_api::objects::{Kind, Object, ObjectReference, Repository, RepositoryStatus};

use crate::registry::{KindHandler, ObjectCache};

pub(crate) struct RepositoryHandler(pub(crate) Arc<ObjectCache>);

#[async_trait]
impl KindHandler for RepositoryHandler {
    fn kind(&self) -> Kind {
        Kind::Repository
    }

    async fn show(&self, repositories: &[&Object]) -> Result<Vec<Value>, Status> {
        let all = self.0.snapshot();
        let show = |repository: &&Object| {
            let is_own = |object: &ObjectReference| {
                all.state(object)
                    .owner
                    .as_ref()
                    .is_some_and(|owner| owner.repository == *repository.name())
            };
            let objects = all.iter().map(ObjectReference::to).filter(is_own).collect();
            let state = all.state(&ObjectReference::to(repository)).source.clone();
            repository.to_json_with_status::<Repository>(&RepositoryStatus {
                source: state.status,
                objects,
                warnings: state.warnings,
            })
        };
        Ok(repositories.iter().map(show).collect())
    }
}
