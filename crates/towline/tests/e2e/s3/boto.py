"""Uses the S3 service in the AWS_* variables as an application would. The bucket "box" exists."""

import base64
import datetime
import hashlib
import io
import json
import os
import socket
import zlib

import boto3
import requests
from botocore.config import Config
from botocore.exceptions import ClientError

MIB = 1 << 20
ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
web = requests.Session()
web.verify = os.environ["AWS_CA_BUNDLE"]


def client(**settings):
    return boto3.client(
        "s3", region_name="us-east-1", config=Config(retries={"total_max_attempts": 1}, **settings)
    )


s3 = client(signature_version="s3v4")


def refusal(call, **arguments):
    try:
        call(**arguments)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return None


def read(key, bucket="box", **arguments):
    return s3.get_object(Bucket=bucket, Key=key, **arguments)["Body"].read()


def checksums_and_ranges():
    data = os.urandom(5 * MIB + 3)
    for algorithm in ["CRC32", "SHA1", "SHA256"]:
        written = s3.put_object(
            Bucket="box", Key="sum", Body=io.BytesIO(data), ChecksumAlgorithm=algorithm
        )
        head = s3.head_object(Bucket="box", Key="sum", ChecksumMode="ENABLED")
        assert head["Checksum" + algorithm] == written["Checksum" + algorithm]
    assert head["ETag"] == f'"{hashlib.md5(data).hexdigest()}"'
    for first, last in [(0, 0), (65535, 65536), (4 * MIB - 1, 4 * MIB + 70000), (5 * MIB, 9 * MIB)]:
        assert read("sum", Range=f"bytes={first}-{last}") == data[first : last + 1]
    assert read("sum", Range="bytes=-2") == data[-2:]
    assert refusal(read, key="sum", Range=f"bytes={len(data)}-") == "InvalidRange"
    assert refusal(read, key="sum", IfNoneMatch=head["ETag"]) == "304"
    assert refusal(read, key="sum", IfMatch='"other"') == "PreconditionFailed"


def multipart():
    data = os.urandom(5 * MIB)
    s3.put_object(Bucket="box", Key="source", Body=data)
    place = {"Bucket": "box", "Key": "parts"}
    started = s3.create_multipart_upload(
        **place, ChecksumAlgorithm="CRC32", ChecksumType="FULL_OBJECT", Metadata={"a": "b"}
    )
    place["UploadId"] = started["UploadId"]
    copied = s3.upload_part_copy(**place, PartNumber=2, CopySource="box/source")["CopyPartResult"]
    last = s3.upload_part(**place, PartNumber=7, Body=b"end")
    s3.upload_part(**place, PartNumber=9, Body=b"unused")
    assert [part["PartNumber"] for part in s3.list_parts(**place)["Parts"]] == [2, 7, 9]
    assert s3.list_multipart_uploads(Bucket="box")["Uploads"][0]["Key"] == "parts"
    parts = [{"PartNumber": 2, "ETag": copied["ETag"]}, {"PartNumber": 7, "ETag": last["ETag"]}]
    assert (
        refusal(s3.complete_multipart_upload, **place, MultipartUpload={"Parts": parts[::-1]})
        == "InvalidPartOrder"
    )
    for _ in range(2):
        done = s3.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
    assert base64.b64decode(done["ChecksumCRC32"]) == zlib.crc32(data + b"end").to_bytes(4, "big")
    assert read("parts", Range=f"bytes={5 * MIB - 1}-") == data[-1:] + b"end"
    assert read("parts", PartNumber=2) == b"end"
    assert s3.head_object(Bucket="box", Key="parts")["Metadata"] == {"a": "b"}
    assert "Uploads" not in s3.list_multipart_uploads(Bucket="box")


def copies_outlive_their_source():
    s3.put_object(
        Bucket="box", Key="first", Body=b"shared", Tagging="k=v%201", ContentType="text/plain"
    )
    s3.copy_object(Bucket="box", Key="second", CopySource="box/first")
    deleted = s3.delete_objects(
        Bucket="box", Delete={"Objects": [{"Key": "first"}, {"Key": " never "}]}
    )
    assert [one["Key"] for one in deleted["Deleted"]] == ["first", " never "]
    assert read("second") == b"shared"
    assert s3.get_object_tagging(Bucket="box", Key="second")["TagSet"] == [
        {"Key": "k", "Value": "v 1"}
    ]


def presigned_urls_and_forms():
    for signer in [s3, client()]:
        put = signer.generate_presigned_url("put_object", {"Bucket": "box", "Key": "signed"})
        assert web.put(put, data=b"by a URL").status_code == 200
        stolen = web.put(put, headers={"x-amz-copy-source": "box/second"})
        assert stolen.status_code == 403
        assert (
            web.get(
                signer.generate_presigned_url("get_object", {"Bucket": "box", "Key": "signed"})
            ).content
            == b"by a URL"
        )

        form = signer.generate_presigned_post(
            "box", "up/${filename}", Conditions=[["content-length-range", 1, 2 * MIB]]
        )
        for size, status in [(2 * MIB, 204), (2 * MIB + 1, 400), (0, 400)]:
            assert (
                web.post(
                    form["url"], data=form["fields"], files={"file": ("a.bin", b"x" * size)}
                ).status_code
                == status
            )
        assert len(read("up/a.bin")) == 2 * MIB
        assert (
            web.post(
                form["url"], data={**form["fields"], "key": "elsewhere"}, files={"file": b"x"}
            ).status_code
            == 403
        )


def public_reads_and_cors():
    url = f"{ENDPOINT}/box/second"
    assert web.get(url).status_code == 403
    statement = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": "arn:aws:s3:::box/sec*",
    }
    s3.put_bucket_policy(Bucket="box", Policy=json.dumps({"Statement": [statement]}))
    rule = {
        "AllowedOrigins": ["https://*.example.com"],
        "AllowedMethods": ["GET"],
        "ExposeHeaders": ["ETag"],
    }
    s3.put_bucket_cors(Bucket="box", CORSConfiguration={"CORSRules": [rule]})
    public = web.get(url, headers={"Origin": "https://app.example.com"})
    assert (public.content, public.headers["Access-Control-Allow-Origin"]) == (
        b"shared",
        "https://app.example.com",
    )
    assert (
        web.options(
            url, headers={"Origin": "https://example.org", "Access-Control-Request-Method": "GET"}
        ).status_code
        == 403
    )
    assert [web.get(f"{ENDPOINT}/box/{key}").status_code for key in ["signed", "secret", ""]] == [
        403
    ] * 3


def host_style():
    resolve = socket.getaddrinfo
    socket.getaddrinfo = lambda _host, *rest, **more: resolve("127.0.0.1", *rest, **more)
    config = Config(s3={"addressing_style": "virtual"})
    by_host = boto3.client(
        "s3", endpoint_url=ENDPOINT.replace("127.0.0.1", "localhost"), config=config, verify=False
    )
    assert by_host.get_object(Bucket="box", Key="second")["Body"].read() == b"shared"
    assert "//box.localhost:" in by_host.generate_presigned_url(
        "get_object", {"Bucket": "box", "Key": "second"}
    )


def customer_keys():
    key = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
    s3.put_object(Bucket="box", Key="own", Body=b"only with the key", **key)
    assert read("own", Range="bytes=5-8", **key) == b"with"
    assert (
        refusal(read, key="own")
        == refusal(read, key="own", **{**key, "SSECustomerKey": "x" * 32})
        == "InvalidRequest"
    )


def locks():
    s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    until = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    for mode, with_bypass in [("GOVERNANCE", None), ("COMPLIANCE", "AccessDenied")]:
        written = s3.put_object(
            Bucket="locked", Key=mode, ObjectLockMode=mode, ObjectLockRetainUntilDate=until
        )
        version = {"Bucket": "locked", "Key": mode, "VersionId": written["VersionId"]}
        assert refusal(s3.delete_object, **version) == "AccessDenied"
        assert refusal(s3.delete_object, **version, BypassGovernanceRetention=True) == with_bypass


def nothing_is_accepted_and_ignored():
    transition = {
        "Status": "Enabled",
        "Prefix": "",
        "Transitions": [{"Days": 1, "StorageClass": "GLACIER"}],
    }
    for call, arguments in [
        (s3.put_object, {"Key": "second", "ACL": "public-read"}),
        (s3.put_object, {"Key": "second", "ServerSideEncryption": "aws:kms"}),
        (s3.put_object, {"Key": "second", "WriteOffsetBytes": 6}),
        (s3.rename_object, {"Key": "second", "RenameSource": "signed"}),
        (
            s3.put_bucket_website,
            {"WebsiteConfiguration": {"IndexDocument": {"Suffix": "index.html"}}},
        ),
        (
            s3.put_bucket_lifecycle_configuration,
            {"LifecycleConfiguration": {"Rules": [transition]}},
        ),
    ]:
        assert refusal(call, Bucket="box", **arguments) == "NotImplemented", arguments
    assert read("second") == b"shared"


checksums_and_ranges()
multipart()
copies_outlive_their_source()
presigned_urls_and_forms()
public_reads_and_cors()
customer_keys()
locks()
nothing_is_accepted_and_ignored()
host_style()
