//! `towline s3 doctor`

use towline_runtime::Failure;
use towline_s3::admin::{Call, ClientError, Status};
use towline_s3::{BucketName, ClassName, Client, Quota};

use super::status::check_problems;
use super::{Service, say};

/// Check the way to the service, its stores, and a write and a read in each class
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  towline s3 doctor --env-file admin.env\n\nFor each class it creates a bucket with one small object, and deletes both. It exits with 1 if a check fails."
)]
pub(crate) struct Args {
    #[command(flatten)]
    service: Service,
}

fn passed(check: &str, message: impl std::fmt::Display) -> Result<(), Failure> {
    say(format_args!("ok  {check:<8} {message}"))
}

fn with_fix(error: ClientError) -> Failure {
    let fix = match &error {
        ClientError::Unreachable(_, towline_runtime::DialError::Untrusted(_)) => {
            "set AWS_CA_BUNDLE to the service's ca.crt; if the name is the trouble, give the service --endpoint-url or --domain"
        }
        ClientError::Refused { .. } => {
            "use the key in the service's admin.env, and check that this machine's clock is right"
        }
        _ => {
            "check AWS_ENDPOINT_URL, its scheme and any HTTPS_PROXY, and that the service is running"
        }
    };
    Failure { excerpt: vec![format!("Fix: {fix}")], ..error.into() }
}

async fn round_trip(client: &Client, class: &ClassName) -> Result<(), Failure> {
    let random: [u8; 32] = towline_pki::random();
    let name: BucketName = format!("towline-doctor-{}", towline_pki::fingerprint(&random))
        .parse()
        .map_err(Failure::failed)?;
    client
        .change(&Call::CreateBucket {
            name: name.clone(),
            class: class.clone(),
            quota: Quota::default(),
        })
        .await?;
    let read_back = client.round_trip(&name, &random).await;
    let deleted = client.change(&Call::DeleteBucket { name, erases: true }).await;
    if read_back? != random[..] {
        return Err(Failure::failed(
            "an object came back with other bytes, so a proxy may be changing them",
        ));
    }
    Ok(deleted?)
}

pub(super) async fn run(Args { service }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    let status: Status = client.ask(&Call::Status).await.map_err(with_fix)?;
    passed(
        "service",
        format_args!(
            "towline {} at {} accepts the key",
            status.version,
            client.environment().endpoint
        ),
    )?;
    check_problems(&status)?;
    passed("stores", crate::output::commas(status.stores.iter().map(|store| &store.name)))?;
    for class in &status.classes {
        round_trip(&client, &class.name).await.map_err(|failure| {
            Failure::new(failure.kind, format!("in the class {}, {failure}", class.name))
        })?;
        passed("class", format_args!("{} stores and returns an object", class.name))?;
    }
    Ok(())
}
