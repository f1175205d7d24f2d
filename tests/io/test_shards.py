"""A shard is read whole, or it is an error."""

import bz2
import gzip
import io
import lzma
import random
import shutil
import subprocess
import tarfile
from contextlib import closing, suppress

import pytest

from gpu_saliency.io.images import ImageError
from gpu_saliency.io.shards import CutShardError, Shard, ShardError

PACKERS = {"tar": bytes, "gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def tar(members, layout=tarfile.PAX_FORMAT):
    """A member whose content is text is a hard link to that name."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=layout) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.LNKTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def noise(count, start=0):
    chance = random.Random(start)
    names = [f"{'long' * 30 * (n % 3 == 0)}{n}.jpg" for n in range(start, start + count)]
    return {name: chance.randbytes(chance.randrange(2000, 6000)) for name in names}


def read_shard(file):
    """Yield the name and bytes of each member that is whole."""
    with closing(Shard(file)) as shard:
        for _, members in shard.samples():
            for member in members:
                with suppress(ImageError):
                    yield member.name, shard.read(member)
        if shard.cut:
            raise shard.cut


def read(content):
    return dict(read_shard(io.BytesIO(content)))


@pytest.mark.parametrize("layout", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("packing", PACKERS)
def test_damage_gives_the_whole_shard_or_an_error(packing, layout):
    members = noise(12)
    whole, chance = PACKERS[packing](tar(members, layout)), random.Random(1)
    assert read(whole) == members
    # In a plain tar, zeros that start in the last few members are too few to tell from padding.
    blind = range(len(whole) - 28_000, len(whole)) if packing == "tar" else ()
    for point in [*chance.sample(range(1, len(whole)), 25), *range(512, len(whole), 5120)]:
        zeroed = whole[:point].ljust(len(whole), b"\0")
        flipped = whole[:point] + bytes([whole[point] ^ 4]) + whole[point + 1 :]
        holed = (whole[:point] + bytes(8000) + whole[point + 8000 :])[: len(whole)]
        for damaged in [whole[:point], flipped, *[zeroed, holed] * (point not in blind)]:
            try:
                found = read(damaged)
            except ShardError:
                continue
            if packing == "tar" and damaged is flipped:
                assert len(found) == len(members)
            else:
                assert found == members, point


def test_zeros_that_start_inside_a_member_are_damage_whatever_the_record_size():
    members = noise(6)
    unpadded = tar(members).rstrip(b"\0")
    unpadded += bytes(-len(unpadded) % 512 + 1024)
    assert read(unpadded) == members
    for content in list(members.values())[:-1]:
        with pytest.raises(ShardError, match="zeros from byte"):
            read(unpadded[: unpadded.index(content) + 1000].ljust(len(unpadded), b"\0"))


def test_zeros_from_a_header_are_damage_in_an_unpadded_shard():
    members = {f"{number}.jpg": random.Random(number).randbytes(70_000) for number in range(5)}
    unpadded = tar(members).rstrip(b"\0")
    unpadded += bytes(-len(unpadded) % 512 + 1024)
    for name in list(members)[1:]:
        with pytest.raises(ShardError, match="zeros from byte"):
            read(unpadded[: unpadded.index(name.encode())].ljust(len(unpadded), b"\0"))


def test_more_zeros_than_any_padding_are_damage():
    with pytest.raises(ShardError, match="zeros from byte"):
        read(tar(noise(2)) + bytes(5 << 20))


def test_what_lies_before_a_cut_is_sound():
    members, found = noise(6), {}
    with pytest.raises(CutShardError):
        found.update(read_shard(io.BytesIO(tar(members)[:15_000])))
    assert len(found) >= 2
    assert found.items() < members.items()


@pytest.mark.parametrize("packing", PACKERS)
def test_joined_archives(packing):
    pack, (first, second) = PACKERS[packing], (noise(3), noise(3, start=3))
    assert read(pack(tar(first)) + pack(tar(second))) == first | second
    assert read(pack(tar(first) + tar(second))) == first | second
    with pytest.raises(ShardError):
        read(pack(tar(first) + tar(second)[:4000]))


@pytest.mark.parametrize("record", [512, 4096, 126 * 512, 200 * 512, 1 << 20])
def test_other_programs_padding_is_no_damage(record):
    members = noise(4)
    content = tar(members).rstrip(b"\0")
    content += bytes(-len(content) % 512 + 1024)
    assert read(content + bytes(-len(content) % record)) == members


@pytest.mark.parametrize(
    "steps",
    [["-cf a.tar 0.jpg", "-cf b.tar 1.npy", "-Af a.tar b.tar"], ["-b 126 -cf a.tar 1.npy 0.jpg"]],
)
def test_a_shard_that_gnu_tar_wrote_is_read(tmp_path, steps):
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    members = {"0.jpg": random.Random(0).randbytes(5000), "1.npy": bytes(9000)}
    for name, content in members.items():
        (tmp_path / name).write_bytes(content)
    for step in steps:
        subprocess.run(["tar", *step.split()], cwd=tmp_path, check=True)
    assert read((tmp_path / "a.tar").read_bytes()) == members


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz"])
def test_a_compressed_shard_that_bsdtar_wrote_to_a_pipe_is_read(packing):
    """The tar of macOS pads what it writes to a pipe with zeros, up to a whole record."""

    def piped(members):
        content = PACKERS[packing](tar(members))
        return content + bytes(-len(content) % tarfile.RECORDSIZE)

    first, second = noise(3), noise(3, start=3)
    assert read(piped(first)) == first
    assert read(piped(first) + piped(second)) == first | second
    with pytest.raises(ShardError):
        read(piped(first) + b"?" + piped(second)[1:])


def test_links_in_a_compressed_shard_do_not_reread_it():
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(content := super().read(size))
            return content

    members = noise(30)
    content = gzip.compress(tar(members | {f"to-{name}": name for name in members}))
    found = dict(read_shard(file := Counted(content)))
    assert found == members | {f"to-{name}": content for name, content in members.items()}
    assert file.total / len(content) < 1.1
