//! ObjectBucketClaims, in the service's own cluster and through a hub.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use towline_testkit::{Cluster, Hub, KubeEnv, Run, S3Client, S3Service, eventually};

use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary, namespace};

suite! {
    Unprivileged: [claims_get_their_own_bucket_and_nobody_elses],
    Conformance: [one_service_serves_two_clusters_through_a_hub],
}

/// One namespace, as its owner uses it.
struct Tenant<'a> {
    env: &'a KubeEnv,
    namespace: String,
    service: &'a S3Service,
}

impl<'a> Tenant<'a> {
    fn new(env: &'a KubeEnv, service: &'a S3Service, class: &str) -> Result<Self> {
        env.kubectl(&format!("wait --for create storageclass/{class} --timeout 120s")).ok()?;
        Ok(Self { env, namespace: namespace(env)?, service })
    }

    fn kubectl(&self, arguments: &str) -> std::process::Command {
        self.env.kubectl(&format!("-n {} {arguments}", self.namespace))
    }

    fn apply(&self, object: &Value) -> Result<()> {
        self.kubectl("apply -f -").run_with(&object.to_string())?.ok().map(drop)
    }

    fn class(&self, name: &str, policy: &str, parameters: Value) -> Result<()> {
        self.apply(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": "towline.dev/bucket", "reclaimPolicy": policy, "parameters": parameters}))
    }

    /// Applies a claim, and returns the result of `towline wait`.
    fn try_claim(&self, name: &str, spec: Value) -> Result<towline_testkit::Output> {
        self.apply(&json!({"apiVersion": "objectbucket.io/v1alpha1", "kind": "ObjectBucketClaim", "metadata": {"name": name}, "spec": spec}))?;
        self.env
            .command(binary())
            .args(["wait", "-n", &self.namespace, &format!("obc/{name}")])
            .run()
    }

    fn claim(&self, name: &str, spec: Value) -> Result<(S3Client, String)> {
        self.try_claim(name, spec)?.ok()?;
        self.client(name)
    }

    /// Returns a client and the bucket's path, from nothing but the claim's ConfigMap and Secret.
    fn client(&self, name: &str) -> Result<(S3Client, String)> {
        let found =
            json_of(&mut self.kubectl(&format!("get configmap/{name} secret/{name} -o json")))?;
        let value =
            |item: usize, key: &str| found["items"][item]["data"][key].as_str().unwrap().to_owned();
        let ca = self.service.path(&format!("{}.crt", self.namespace));
        std::fs::write(&ca, value(0, "ca.crt"))?;
        let mut variables = format!(
            "AWS_ENDPOINT_URL=https://{}:{}\nAWS_CA_BUNDLE={}\n",
            value(0, "BUCKET_HOST"),
            value(0, "BUCKET_PORT"),
            ca.display()
        );
        for key in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            variables +=
                &format!("{key}={}\n", String::from_utf8(STANDARD.decode(value(1, key))?)?);
        }
        Ok((S3Client::from_variables(&variables)?, format!("/{}", value(0, "BUCKET_NAME"))))
    }
}

fn claims_get_their_own_bucket_and_nobody_elses(world: &World) -> Result<()> {
    let env = &world.cluster()?.direct;
    let service = S3Service::start(
        binary(),
        &format!("--claims --kubeconfig {}", env.kubeconfig().display()),
    )?;
    let admin = service.client()?;
    let [shop, other] =
        [Tenant::new(env, &service, "towline")?, Tenant::new(env, &service, "towline")?];

    let limited = |most: &str| json!({"storageClassName": "towline", "generateBucketName": "logs", "additionalConfig": {"maxObjects": most}});
    let (logs, path) = shop.claim("logs", limited("1"))?;
    logs.put(&format!("{path}/a"), "text")?;
    assert_eq!(logs.send(&format!("PUT {path}/b"), &[], "")?.code(), "QuotaExceeded");
    shop.claim("logs", limited("2"))?;
    eventually("the quota is raised", || logs.put(&format!("{path}/b"), ""))?;
    shop.kubectl("delete secret logs").ok()?;
    assert_eq!(eventually("the Secret is back", || shop.client("logs"))?.0.key, logs.key);

    let named = |class: &str, name: &str| json!({"storageClassName": class, "bucketName": name});
    assert_fails(other.try_claim("thief", named("towline", &path[1..]))?, 1, "already exists");
    other.kubectl("create secret generic mine --from-literal a=b").ok()?;
    assert_fails(
        other.try_claim("mine", named("towline", "mine"))?,
        1,
        "a Secret of the same name exists",
    );
    other.kubectl("delete obc thief mine").ok()?;
    other.kubectl("get secret mine").ok()?;
    assert_eq!(logs.get(&format!("{path}/a"))?, b"text");

    shop.class("kept", "Retain", json!({}))?;
    let (first, _) = shop.claim("data", named("kept", "retained"))?;
    first.put("/retained/a", "text")?;
    assert_eq!(first.ask(&format!("GET {path}/a"))?.code(), "AccessDenied");
    shop.kubectl("delete obc data").ok()?;
    assert_eq!(first.ask("GET /retained/a")?.code(), "InvalidAccessKeyId");
    assert_fails(shop.try_claim("data", named("towline", "retained"))?, 1, "already exists");

    shop.class("existing", "Delete", json!({"bucketName": "retained"}))?;
    let (guest, _) = other.claim("guest", json!({"storageClassName": "existing"}))?;
    assert_eq!(guest.get("/retained/a")?, b"text");
    other.kubectl("delete obc guest").ok()?;

    // A bucket stays while another claim uses it, and if its claim's StorageClass has been edited.
    shop.claim("live", named("towline", "live"))?;
    shop.claim("edited", named("towline", "edited"))?;
    shop.class("live", "Retain", json!({"bucketName": "live"}))?;
    let (user, _) = other.claim("user", json!({"storageClassName": "live"}))?;
    shop.kubectl(r#"patch obc edited --type merge -p {"spec":{"storageClassName":"kept"}}"#)
        .ok()?;
    shop.kubectl("delete obc live edited").ok()?;
    user.ask("GET /live")?.ok()?;
    admin.ask("GET /edited")?.ok()?;
    service.cli("bucket delete live").ok()?;
    other.kubectl("wait obc/user --for jsonpath={.status.phase}=Failed --timeout 120s").ok()?;
    other.kubectl("delete obc user").ok()?;

    // Editing the claim does not turn its deletion on another bucket.
    shop.kubectl(r#"patch obc logs --type merge -p {"spec":{"bucketName":"retained"}}"#).ok()?;
    shop.kubectl("delete obc logs data").ok()?;
    assert_eq!(admin.get("/retained/a")?, b"text");
    assert_eq!(admin.ask(&format!("GET {path}"))?.code(), "NoSuchBucket");
    assert_eq!(
        shop.kubectl("get objectbuckets,secrets,configmaps -l bucket-provisioner -o name").ok()?,
        ""
    );
    assert_eq!(service.cli("key list").ok()?.lines().count(), 2);
    Ok(())
}

fn one_service_serves_two_clusters_through_a_hub(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let clusters = [Cluster::start()?, Cluster::start()?];
    let mut service = S3Service::new(binary(), "--fleet-kubeconfig {}/fleet.yaml")?;
    let _east = hub.connect("east", clusters[0].plane.admin_kubeconfig(), &[])?;
    std::fs::write(service.path("fleet.yaml"), hub.cli("kubeconfig").ok()?)?;
    service.restart()?;
    let east = Tenant::new(&clusters[0].direct, &service, "towline")?;
    let (owner, _) =
        east.claim("data", json!({"storageClassName": "towline", "bucketName": "of-east"}))?;
    owner.put("/of-east/a", "text")?;

    let _west = hub.connect("west", clusters[1].plane.admin_kubeconfig(), &[])?;
    std::fs::write(service.path("fleet.yaml"), hub.cli("kubeconfig").ok()?)?;
    let west = Tenant::new(&clusters[1].direct, &service, "towline")?;
    west.class("borrowed", "Delete", json!({"bucketName": "of-east"}))?;
    assert_fails(
        west.try_claim("data", json!({"storageClassName": "borrowed"}))?,
        1,
        "is not shared with this cluster",
    );
    service.cli("bucket set of-east --share-with west").ok()?;
    let (guest, _) = eventually("the claim is bound", || {
        west.claim("data", json!({"storageClassName": "borrowed"}))
    })?;
    assert_eq!(guest.get("/of-east/a")?, b"text");
    assert_says(&service.cli("bucket list").ok()?, &format!("east/{}/data", east.namespace));

    let contexts = std::fs::read_to_string(service.path("fleet.yaml"))?;
    let rename = format!(
        "config rename-context west renamed --kubeconfig {}",
        service.path("fleet.yaml").display()
    );
    clusters[1].direct.kubectl(&rename).ok()?;
    eventually("the status names the former context", || {
        ensure!(service.cli("status").run()?.stderr.contains("bound under the cluster name west"));
        Ok(())
    })?;
    std::fs::write(service.path("fleet.yaml"), contexts)?;

    // A claim that vanishes without its finalizer's consent loses its key, and its bucket stays.
    service.kill();
    let kubectl =
        |arguments: &str| clusters[0].direct.kubectl(&format!("{arguments} --all-namespaces")).ok();
    kubectl("delete obc --all --wait=false")?;
    let claim = json_of(&mut clusters[0].direct.kubectl("get obc -A -o json"))?;
    let namespace = claim["items"][0]["metadata"]["namespace"].as_str().unwrap();
    clusters[0]
        .direct
        .kubectl(&format!(
            r#"patch obc data -n {namespace} --type merge -p {{"metadata":{{"finalizers":null}}}}"#
        ))
        .ok()?;
    service.restart()?;
    eventually("the key is revoked", || {
        ensure!(owner.ask("GET /of-east/a")?.code() == "InvalidAccessKeyId");
        Ok(())
    })?;
    assert_eq!(guest.get("/of-east/a")?, b"text");
    Ok(())
}
