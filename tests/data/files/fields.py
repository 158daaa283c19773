"""Prints six frames of H.264 whose fields are coded apart, as camcorders do and x264 cannot."""

import sys


def golomb(value: int) -> str:
    return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)


def packed(bits: str) -> bytes:
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def unit(kind: int, body: bytes) -> bytes:
    return b"\0\0\0\1" + bytes([0x60 | kind]) + body


sequence = b"\x4d\0\x15" + packed("111" + golomb(4) + golomb(1) + "011" + "00100" + "1")  # 16x32, without VUI
picture = packed("1100111000111000" + "1")
for frame in range(6):
    sys.stdout.buffer.write(unit(7, sequence) + unit(8, picture))
    samples = bytes([40 * frame + 16] * 256 + [128] * 128) + b"\x80"
    start, plain_samples = "1" + golomb(7) + "1" + "0000" + "1", "1" + golomb(25)
    sys.stdout.buffer.write(unit(5, packed(start + "0" + golomb(frame) + "00000000" + "00" + plain_samples) + samples))
    sys.stdout.buffer.write(unit(1, packed(start + "1" + "00000001" + "0" + plain_samples) + samples))
