//! PutObject.

use s3s::S3Result;
use s3s::dto::{PutObjectInput, PutObjectOutput};

use super::etag;
use crate::catalog::objects;
use crate::protocol::authorize::Call;
use crate::protocol::upload::{Expected, Payload};

/// Sending this little costs less than asking the index first whether the write would be refused.
const SMALL_BYTES: u64 = 256 << 10;

pub(super) async fn object(
    call: Call,
    input: PutObjectInput,
    payload: Payload,
) -> S3Result<PutObjectOutput> {
    let (attributes, customer_key) = call.new_attributes(&input.key)?;
    let condition = call.caller.write_condition()?;
    let expected = Expected::of_data(&call.caller.headers)?;
    if let Some(size) = expected.size.filter(|size| *size > SMALL_BYTES) {
        let key = input.key.clone();
        let condition = condition.clone();
        call.read(move |view, bucket| objects::check_write(view, bucket, &key, size, &condition))
            .await?;
    }
    let received = call.receive_payload(payload, expected, customer_key.as_ref()).await?;
    let version = call.commit_object(&input.key, received, attributes, condition).await?;
    version.checksum.iter().for_each(|checksum| call.tell_checksum(checksum, false));
    Ok(PutObjectOutput { e_tag: etag(&version.etag), ..Default::default() })
}
