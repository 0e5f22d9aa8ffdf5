//! Lists and changes the members of etcd.

use super::messages::{Empty, Member, MemberAdded, MemberList};
use super::{Error, Etcd};

impl Member {
    pub(crate) fn has_url(&self, url: &str) -> bool {
        self.peer_urls.iter().any(|own| own == url)
    }

    fn id_alone(&self) -> Self {
        Self { id: self.id.clone(), ..Self::default() }
    }
}

impl Etcd<'_> {
    pub(crate) async fn members(&self) -> Result<Vec<Member>, Error> {
        // The list is the answering member's own. After a read, that member has applied every earlier change.
        self.revision().await?;
        Ok(self.call::<MemberList>("cluster/member/list", &Empty {}).await?.members)
    }

    /// Adds a member that has no vote, and so cannot cost the quorum while it starts.
    pub(crate) async fn add_learner(&self, url: &str) -> Result<Member, Error> {
        let learner = Member { id: None, peer_urls: vec![url.to_owned()], is_learner: true };
        Ok(self.call::<MemberAdded>("cluster/member/add", &learner).await?.member)
    }

    /// Gives a learner its vote. etcd refuses until the learner has caught up.
    pub(crate) async fn promote(&self, learner: &Member) -> Result<(), Error> {
        self.execute("cluster/member/promote", &learner.id_alone()).await
    }

    pub(crate) async fn move_member(&self, member: &Member, url: &str) -> Result<(), Error> {
        let moved = Member { peer_urls: vec![url.to_owned()], ..member.id_alone() };
        self.execute("cluster/member/update", &moved).await
    }

    pub(crate) async fn remove_member(&self, member: &Member) -> Result<(), Error> {
        self.execute("cluster/member/remove", &member.id_alone()).await
    }
}
