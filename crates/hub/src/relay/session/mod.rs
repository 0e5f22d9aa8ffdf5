//! An exec or an attach on its way through the hub: its recording, its exit code, and how it is cut.

mod request;
mod tap;

use std::time::Duration;

use http::HeaderMap;
use http::header::{SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use towline_api::request::Upgrade;
use towline_api::v1::{Recording, RecordingEnding};
use towline_api::{RequestId, Status, printable};
use towline_recording::CastHeader;
use towline_streaming::{Channel, SessionDecoder};
use towline_tunnel::{StreamReceiver, StreamSender, splice};

pub(super) use self::request::{SessionRequest, check_recordable};
use self::tap::Tap;
use crate::audit::{AuditEntry, program};
use crate::auth::{ClusterAccess, REVOKED};
use crate::database::now_millis;
use crate::links::ClusterRequest;
use crate::recordings::{RecordedSessions, Recorder, Recordings};

/// How long a client has to read why its session is cut.
const LAST_WORD_TIME: Duration = Duration::from_secs(1);

pub(super) struct Session {
    id: RequestId,
    has_terminal: bool,
    /// The cluster reports success at the end of an attach, whatever the container does.
    is_attach: bool,
    recorder: Option<Recorder>,
}

impl SessionRequest {
    async fn record(
        &self,
        recordings: &Recordings,
        ClusterRequest { id, cluster, .. }: &ClusterRequest,
        access: &ClusterAccess,
        acting_as: Option<&str>,
    ) -> Result<Recorder, Status> {
        let began = now_millis();
        let cluster_labels = cluster.labels.read().clone();
        let recording = Recording {
            id: *id,
            actor: (*access.permissions.actor).clone(),
            acting_as: acting_as.map(|user| printable(user, 512)),
            cluster: cluster.record.name.clone(),
            cluster_labels,
            namespace: self.namespace.clone(),
            pod: self.pod.clone(),
            container: self.container.clone(),
            program: self.command.first().map(|first| program(first)),
            tty: self.has_terminal,
            began,
            updated: began,
            ending: None,
            exit_code: None,
            parts: 0,
            bytes: 0,
        };
        let title = format!(
            "{} in {}/{} of {}",
            access.permissions.identity.user, self.namespace, self.pod, recording.cluster
        );
        let header =
            CastHeader { timestamp: began.as_second(), command: self.command_line(), title };
        recordings.begin(recording, &header, !self.has_terminal && !self.has_input).await
    }
}

impl Session {
    /// Begins the recording, if there is to be one, before the cluster can run anything.
    pub(super) async fn prepare(
        request: SessionRequest,
        recordings: &Recordings,
        cluster_request: &ClusterRequest,
        access: &ClusterAccess,
        headers: &mut HeaderMap,
        acting_as: Option<&str>,
        entry: &mut AuditEntry,
    ) -> Result<Self, Status> {
        let mut session = Self {
            id: cluster_request.id,
            has_terminal: request.has_terminal,
            is_attach: request.command.is_empty(),
            recorder: None,
        };
        let is_wanted = match recordings.sessions {
            RecordedSessions::None => false,
            RecordedSessions::Interactive => request.has_terminal,
            RecordedSessions::All => true,
        };
        if !is_wanted && !access.requires_recording {
            return Ok(session);
        }
        // Compressed messages could not be read.
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        match request.record(recordings, cluster_request, access, acting_as).await {
            Ok(recorder) => session.recorder = Some(recorder),
            Err(cause) if access.requires_recording => {
                return Err(Status::unavailable(format!(
                    "your grant requires that sessions are recorded, and {cause}"
                )));
            }
            Err(cause) => entry.add_detail(format_args!("not recorded, since {cause}")),
        }
        Ok(session)
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.recorder.is_some()
    }

    /// Ends a session that the cluster has not started.
    pub(super) fn refused(self) {
        self.recorder.into_iter().for_each(Recorder::discard);
    }

    pub(super) fn decoder(protocol: Upgrade, response: &HeaderMap) -> SessionDecoder {
        SessionDecoder::new(
            protocol,
            response.get(SEC_WEBSOCKET_PROTOCOL).map_or(&[], |chosen| chosen.as_bytes()),
        )
    }

    /// Carries the session to its end.
    pub(super) async fn carry(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        decoder: SessionDecoder,
        (receiver, sender): (StreamReceiver, StreamSender),
        access: &ClusterAccess,
        entry: &mut AuditEntry,
    ) {
        let is_required = access.requires_recording;
        let stopped = self
            .recorder
            .as_ref()
            .filter(|_| is_required)
            .map(Recorder::stopped)
            .unwrap_or_default();
        // Without a terminal, the notice must stay out of the output, which a program may read.
        let (channel, line_end) =
            if self.has_terminal { (Channel::Stdout, "\r\n") } else { (Channel::Stderr, "\n") };
        let notice =
            format!("towline records the output of this session, as {}.{line_end}", self.id);
        let mut tap = Tap::new(socket, decoder, self.recorder, is_required, (channel, notice));
        let broken = tap.broken.clone();
        tokio::select! {
            biased;
            () = access.ended.cancelled() => {}
            () = broken.cancelled() => {}
            () = stopped.cancelled() => {}
            () = splice(&mut tap, receiver, sender) => {}
        }
        let early_end = tap.recorder.as_ref().and_then(Recorder::ending);
        let cut = match (tap.malformed.filter(|_| broken.is_cancelled()), early_end) {
            _ if access.ended.is_cancelled() => {
                Some((RecordingEnding::AccessEnded, REVOKED.to_owned()))
            }
            (Some(frame), _) => {
                Some((RecordingEnding::Malformed, format!("the session is malformed: {frame}")))
            }
            (None, Some(ending)) if is_required => Some((
                ending,
                format!("your grant requires a recording, and that has stopped: {ending}"),
            )),
            (None, Some(ending)) => {
                entry.add_detail(format_args!("the recording stopped early: {ending}"));
                None
            }
            (None, None) => None,
        };
        let exit_code = tap.decoder.exit_code();
        // A status that holds no exit code says why the program did not start.
        let status =
            Some(tap.decoder.status()).filter(|status| exit_code.is_none() && !status.is_empty());
        let status = status.map(|status| String::from_utf8_lossy(status).into_owned());
        let exit_code = exit_code.filter(|_| !self.is_attach);
        entry.set_exit_code(exit_code);
        if let Some((_, why)) = &cut {
            entry.add_detail(why);
            entry.cut(why);
            let _ = timeout(LAST_WORD_TIME, tap.close_with(why)).await;
        }
        let (ending, note) =
            cut.map_or((RecordingEnding::Closed, status), |(ending, why)| (ending, Some(why)));
        if let Some(recorder) = tap.recorder {
            recorder.finish(ending, exit_code, note);
        }
    }
}
