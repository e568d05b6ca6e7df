"""A scattering network, compiled by scatgraph. Call `run(image)`.

Keep the .constants.npz file beside this one. Besides the constants it has `metadata`: the bytes of
JSON that holds the spec and the label of each output channel.
"""

from pathlib import Path

import numpy as np

SHAPE = (1, 16, 16)  # channels, height, width
CHUNK = 64  # images at a time


def build(constants):
    c0 = constants['%parameter:mix/weight']
    c1 = c0.reshape((1, 2, 9))
    c2 = constants['c2']
    c3 = constants['c3']
    c4 = constants['c4']
    c5 = constants['c5']
    c6 = constants['c6']
    c7 = constants['c7']
    c8 = np.take(c6, c7, axis=1)
    c9 = c8.reshape((4, 1, 16, 16))
    c10 = constants['c10']
    c11 = constants['c11']
    c12 = constants['c12']
    c13 = constants['c13']
    c14 = constants['c14']
    c15 = constants['c15']
    c16 = constants['c16']
    c17 = np.take(c6, c16, axis=1)
    c18 = c17.reshape((4, 16, 16))
    c19 = np.ascontiguousarray(c18.transpose((0, 2, 1)))
    c20 = constants['c20']
    c21 = constants['c21']
    c22 = constants['c22']
    c23 = np.take(c22, c7, axis=1)
    c24 = c23.reshape((4, 1, 8, 8))
    c25 = constants['c25']
    c26 = constants['c26']
    c27 = constants['c27']
    c28 = np.take(c22, c16, axis=1)
    c29 = c28.reshape((4, 8, 8))
    c30 = np.ascontiguousarray(c29.transpose((0, 2, 1)))
    c31 = constants['c31']
    c32 = c23.reshape((4, 8, 8))
    c33 = c28.reshape((4, 1, 8, 8))
    c34 = constants['c34']
    c35 = constants['%parameter:mix/bias']
    c36 = c35.reshape((1, 2, 1))

    def forward(image):
        x38 = image.reshape((-1, 16, 16))  # [N, 16, 16]
        x39 = c2 @ x38  # [N, 4, 16]
        x40 = x39.reshape((-1, 16))  # [4N, 16]
        del x39
        x41 = x40 @ c3  # [4N, 4]
        del x40
        x42 = x41.reshape((-1, 1, 16))  # [N, 1, 16]
        del x41
        x43 = c11 @ x38  # [N, 1, 16]
        del x38
        x44 = x43.reshape((-1, 16))  # [N, 16]
        del x43
        x45 = x44 @ c12  # [N, 1]
        del x44
        x46 = image.reshape((-1, 256))  # [N, 256]
        x47 = x46 - x45  # [N, 256]
        del x46, x45
        x48 = np.abs(x47)  # [N, 256]
        x49 = x48.reshape((-1, 16, 16))  # [N, 16, 16]
        del x48
        x50 = c11 @ x49  # [N, 1, 16]
        del x49
        x51 = x50.reshape((-1, 16))  # [N, 16]
        del x50
        x52 = x51 @ c12  # [N, 1]
        del x51
        x53 = x52.reshape((-1,))  # [N]
        del x52
        x54 = np.where(x53 == 0, c13, x53)  # [N]
        del x53
        x55 = x54.reshape((-1, 1))  # [N, 1]
        del x54
        x56 = x47 / x55  # [N, 256]
        del x47
        x57 = x56.reshape((-1, 16, 16))  # [N, 16, 16]
        del x56
        x58 = c10 @ x57  # [N, 16, 16]
        del x57
        x59 = x58.reshape((-1, 16))  # [16N, 16]
        del x58
        x60 = x59 @ c14  # [16N, 16]
        del x59
        x61 = x60.reshape((1, -1, 256))  # [1, N, 256]
        x62 = x61 * c15  # [4, N, 256]
        del x61
        x63 = x62.reshape((4, -1, 16))  # [4, 16N, 16]
        del x62
        x64 = x63 @ c19  # [4, 16N, 16]
        del x63
        x65 = x64.reshape((4, -1, 16, 16))  # [4, N, 16, 16]
        del x64
        x66 = c9 @ x65  # [4, N, 16, 16]
        del x65
        x67 = x66.reshape((2, 2, -1))  # [2, 2, 256N]
        del x66
        x68 = c5 @ x67  # [2, 2, 256N]
        del x67
        x69 = x68.reshape((-1,))  # [1024N]
        del x68
        x70 = x69 * x69  # [1024N]
        del x69
        x71 = x70.reshape((2, -1))  # [2, 512N]
        del x70
        x72 = c4 @ x71  # [1, 512N]
        del x71
        x73 = np.sqrt(x72)  # [1, 512N]
        del x72
        x74 = x73.reshape((-1, 16, 16))  # [2N, 16, 16]
        del x73
        x75 = c2 @ x74  # [2N, 4, 16]
        x76 = x75.reshape((-1, 16))  # [8N, 16]
        del x75
        x77 = x76 @ c3  # [8N, 4]
        del x76
        x78 = x77.reshape((2, -1, 16))  # [2, N, 16]
        del x77
        x79 = np.ascontiguousarray(x78.transpose((1, 0, 2)))  # [N, 2, 16]
        del x78
        x80 = x79.reshape((-1, 32))  # [N, 32]
        del x79
        x81 = x80 * x55  # [N, 32]
        del x80
        x82 = x81.reshape((-1, 2, 16))  # [N, 2, 16]
        del x81
        x83 = c10 @ x74  # [2N, 16, 16]
        del x74
        x84 = x83.reshape((-1, 16))  # [32N, 16]
        del x83
        x85 = x84 @ c14  # [32N, 16]
        del x84
        x86 = x85.reshape((-1, 256))  # [2N, 256]
        del x85
        x87 = np.ascontiguousarray(x86.transpose((1, 0)))  # [256, 2N]
        del x86
        x88 = x87.reshape((1, 256, -1))  # [1, 256, 2N]
        del x87
        x89 = np.take(x88, c26, axis=1)  # [1, 256, 2N]
        del x88
        x90 = x89.reshape((64, 4, -1))  # [64, 4, 2N]
        del x89
        x91 = c34 @ x90  # [64, 4, 2N]
        del x90
        x92 = np.ascontiguousarray(x91.transpose((1, 0, 2)))  # [4, 64, 2N]
        del x91
        x93 = x92.reshape((4, 8, 8, -1))  # [4, 8, 8, 2N]
        del x92
        x94 = c33 @ x93  # [4, 8, 8, 2N]
        del x93
        x95 = x94.reshape((4, 8, -1))  # [4, 8, 16N]
        del x94
        x96 = c32 @ x95  # [4, 8, 16N]
        del x95
        x97 = x96.reshape((2, 2, -1))  # [2, 2, 128N]
        del x96
        x98 = c21 @ x97  # [2, 2, 128N]
        del x97
        x99 = x98.reshape((-1,))  # [512N]
        del x98
        x100 = x99 * x99  # [512N]
        del x99
        x101 = x100.reshape((2, -1))  # [2, 256N]
        del x100
        x102 = c4 @ x101  # [1, 256N]
        del x101
        x103 = np.sqrt(x102)  # [1, 256N]
        del x102
        x104 = x103.reshape((2, 8, -1))  # [2, 8, 16N]
        del x103
        x105 = c20 @ x104  # [2, 4, 16N]
        del x104
        x106 = x105.reshape((8, 8, -1))  # [8, 8, 2N]
        del x105
        x107 = c20 @ x106  # [8, 4, 2N]
        del x106
        x108 = x107.reshape((32, 2, -1))  # [32, 2, N]
        del x107
        x109 = np.ascontiguousarray(x108.transpose((2, 1, 0)))  # [N, 2, 32]
        del x108
        x110 = x109.reshape((-1, 64))  # [N, 64]
        del x109
        x111 = x110 * x55  # [N, 64]
        del x110
        x112 = x111.reshape((-1, 4, 16))  # [N, 4, 16]
        del x111
        x113 = x60.reshape((-1, 256))  # [N, 256]
        del x60
        x114 = np.ascontiguousarray(x113.transpose((1, 0)))  # [256, N]
        del x113
        x115 = x114.reshape((1, 256, -1))  # [1, 256, N]
        del x114
        x116 = np.take(x115, c26, axis=1)  # [1, 256, N]
        del x115
        x117 = x116.reshape((64, -1))  # [64, 4N]
        del x116
        x118 = np.ascontiguousarray(x117.transpose((1, 0)))  # [4N, 64]
        del x117
        x119 = x118.reshape((1, 4, -1, 64))  # [1, 4, N, 64]
        del x118
        x120 = x119 * c27  # [4, 4, N, 64]
        del x119
        x121 = x120.reshape((4, 4, -1))  # [4, 4, 64N]
        del x120
        x122 = c25 @ x121  # [4, 1, 64N]
        del x121
        x123 = x122.reshape((4, -1, 8))  # [4, 8N, 8]
        del x122
        x124 = x123 @ c30  # [4, 8N, 8]
        del x123
        x125 = x124.reshape((4, -1, 8, 8))  # [4, N, 8, 8]
        del x124
        x126 = c24 @ x125  # [4, N, 8, 8]
        del x125
        x127 = x126.reshape((2, 2, -1))  # [2, 2, 64N]
        del x126
        x128 = c21 @ x127  # [2, 2, 64N]
        del x127
        x129 = x128.reshape((-1,))  # [256N]
        del x128
        x130 = x129 * x129  # [256N]
        del x129
        x131 = x130.reshape((2, -1))  # [2, 128N]
        del x130
        x132 = c4 @ x131  # [1, 128N]
        del x131
        x133 = np.sqrt(x132)  # [1, 128N]
        del x132
        x134 = x133.reshape((-1, 8, 8))  # [2N, 8, 8]
        del x133
        x135 = c20 @ x134  # [2N, 4, 8]
        del x134
        x136 = x135.reshape((-1, 8))  # [8N, 8]
        del x135
        x137 = x136 @ c31  # [8N, 4]
        del x136
        x138 = x137.reshape((2, -1, 16))  # [2, N, 16]
        del x137
        x139 = np.ascontiguousarray(x138.transpose((1, 0, 2)))  # [N, 2, 16]
        del x138
        x140 = x139.reshape((-1, 32))  # [N, 32]
        del x139
        x141 = x140 * x55  # [N, 32]
        del x55, x140
        x142 = x141.reshape((-1, 2, 16))  # [N, 2, 16]
        del x141
        x143 = np.concatenate([x42, x82, x142, x112], axis=1)  # [N, 9, 16]
        del x42, x82, x142, x112
        x144 = c1 @ x143  # [N, 2, 16]
        del x143
        x145 = x144 + c36  # [N, 2, 16]
        del x144
        x146 = x145.reshape((-1, 2, 4, 4))  # [N, 2, 4, 4]
        del x145
        return {'features': x146}

    return forward


with np.load(Path(__file__).with_suffix(".constants.npz")) as _constants:
    _forward = build(_constants)


def run(image):
    """Takes (N, C, H, W). Unsigned integers are scaled to [0, 1] by the range of their type."""
    image = np.asarray(image)
    if SHAPE[0] == 1 and image.ndim in (2, 3):
        image = image.reshape(len(image) if image.ndim == 3 else 1, 1, *image.shape[-2:])
    if image.shape[1:] != SHAPE or image.dtype.kind not in "buif":
        raise ValueError(f"expected real images of {SHAPE}, not {image.dtype} {image.shape}")
    top = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
    starts = range(0, max(len(image), 1), CHUNK)
    chunks = [_forward(image[i : i + CHUNK].astype(np.float32) / float(top)) for i in starts]
    outputs = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return outputs['features']
