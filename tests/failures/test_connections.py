"""A connection that a healthy server has closed does not fail a job."""

from contextlib import closing

from tests.support.jobs import PRINT, generate
from tests.support.relay import Relay


def test_the_first_checkpoint_outlasts_a_reset_connection(weir, minio, bucket):
    with closing(Relay(minio.port, is_http=True)) as relay:
        relay.reset_at = f"PUT /{bucket}/state/job/checkpoints/".encode()
        checkpoint = {"url": f"s3://{bucket}/state", "client": {**minio.client, "endpoint": f"http://{relay.address}"}}
        result = weir.run(weir.job(source=generate(rows=3), sink=PRINT, checkpoint=checkpoint))
    assert relay.reset_at is None and len(result.rows) == 3
