"""A scattering network, compiled by scatgraph. Call `run(image)`.

Keep the .constants.npz file beside this one. Besides the constants it has `metadata`: the bytes of
JSON that holds the spec and the label of each output channel.
"""

from pathlib import Path

import numpy as np

SHAPE = (1, 16, 16)  # channels, height, width
CHUNK = 64  # images at a time


def build(constants):
    c0 = constants['c0']
    c1 = constants['c1']
    c2 = constants['c2']
    c3 = constants['c3']
    c4 = constants['c4']
    c5 = constants['c5']
    c6 = constants['c6']
    c7 = constants['c7']
    c8 = constants['c8']
    c9 = constants['c9']
    c10 = constants['c10']
    c11 = np.take(c9, c10, axis=1)
    c12 = c11.reshape((4, 1, 16, 16))
    c13 = constants['c13']
    c14 = constants['c14']
    c15 = constants['c15']
    c16 = constants['c16']
    c17 = constants['c17']
    c18 = constants['c18']
    c19 = constants['c19']
    c20 = np.take(c9, c19, axis=1)
    c21 = c20.reshape((4, 16, 16))
    c22 = np.ascontiguousarray(c21.transpose((0, 2, 1)))
    c23 = constants['c23']
    c24 = constants['c24']
    c25 = constants['c25']
    c26 = constants['c26']
    c27 = np.take(c26, c10, axis=1)
    c28 = c27.reshape((4, 1, 8, 8))
    c29 = constants['c29']
    c30 = constants['c30']
    c31 = constants['c31']
    c32 = np.take(c26, c19, axis=1)
    c33 = c32.reshape((4, 8, 8))
    c34 = np.ascontiguousarray(c33.transpose((0, 2, 1)))
    c35 = constants['c35']
    c36 = constants['c36']
    c37 = c27.reshape((4, 8, 8))
    c38 = c32.reshape((4, 1, 8, 8))
    c39 = constants['c39']
    c40 = constants['c40']
    c41 = constants['c41']
    c42 = constants['%parameter:affine_pca/unit']
    c43 = constants['%parameter:affine_pca/means']
    c44 = c43.reshape((3, 1, 9))
    c45 = constants['%parameter:affine_pca/bases']
    c46 = c45.reshape((3, 9, 1))
    c47 = constants['c47']
    c48 = constants['c48']
    c49 = c42 * c48

    def forward(image):
        x51 = image.reshape((-1, 16, 16))  # [N, 16, 16]
        x52 = c2 @ x51  # [N, 4, 16]
        x53 = x52.reshape((-1, 16))  # [4N, 16]
        del x52
        x54 = x53 @ c3  # [4N, 4]
        del x53
        x55 = np.abs(x54)  # [4N, 4]
        del x54
        x56 = x55.reshape((-1, 16))  # [N, 16]
        x57 = x55.reshape((1, -1))  # [1, 16N]
        del x55
        x58 = c0 @ x57  # [1, 16N]
        del x57
        x59 = x58.reshape((-1, 4, 4))  # [N, 4, 4]
        del x58
        x60 = c1 @ x59  # [N, 1, 4]
        del x59
        x61 = x60.reshape((-1, 4))  # [N, 4]
        del x60
        x62 = x61 @ c4  # [N, 1]
        del x61
        x63 = x62.reshape((-1,))  # [N]
        del x62
        x64 = x63 * c5  # [N]
        del x63
        x65 = c14 @ x51  # [N, 1, 16]
        del x51
        x66 = x65.reshape((-1, 16))  # [N, 16]
        del x65
        x67 = x66 @ c15  # [N, 1]
        del x66
        x68 = image.reshape((-1, 256))  # [N, 256]
        x69 = x68 - x67  # [N, 256]
        del x68, x67
        x70 = np.abs(x69)  # [N, 256]
        x71 = x70.reshape((-1, 16, 16))  # [N, 16, 16]
        del x70
        x72 = c14 @ x71  # [N, 1, 16]
        del x71
        x73 = x72.reshape((-1, 16))  # [N, 16]
        del x72
        x74 = x73 @ c15  # [N, 1]
        del x73
        x75 = x74.reshape((-1,))  # [N]
        del x74
        x76 = np.where(x75 == 0, c16, x75)  # [N]
        del x75
        x77 = x76.reshape((-1, 1))  # [N, 1]
        x78 = x69 / x77  # [N, 256]
        del x69, x77
        x79 = x78.reshape((-1, 16, 16))  # [N, 16, 16]
        del x78
        x80 = c13 @ x79  # [N, 16, 16]
        del x79
        x81 = x80.reshape((-1, 16))  # [16N, 16]
        del x80
        x82 = x81 @ c17  # [16N, 16]
        del x81
        x83 = x82.reshape((1, -1, 256))  # [1, N, 256]
        x84 = x83 * c18  # [4, N, 256]
        del x83
        x85 = x84.reshape((4, -1, 16))  # [4, 16N, 16]
        del x84
        x86 = x85 @ c22  # [4, 16N, 16]
        del x85
        x87 = x86.reshape((4, -1, 16, 16))  # [4, N, 16, 16]
        del x86
        x88 = c12 @ x87  # [4, N, 16, 16]
        del x87
        x89 = x88.reshape((2, 2, -1))  # [2, 2, 256N]
        del x88
        x90 = c8 @ x89  # [2, 2, 256N]
        del x89
        x91 = x90.reshape((-1,))  # [1024N]
        del x90
        x92 = x91 * x91  # [1024N]
        del x91
        x93 = x92.reshape((2, -1))  # [2, 512N]
        del x92
        x94 = c7 @ x93  # [1, 512N]
        del x93
        x95 = np.sqrt(x94)  # [1, 512N]
        del x94
        x96 = x95.reshape((-1, 16, 16))  # [2N, 16, 16]
        del x95
        x97 = c2 @ x96  # [2N, 4, 16]
        x98 = x97.reshape((-1, 16))  # [8N, 16]
        del x97
        x99 = x98 @ c3  # [8N, 4]
        del x98
        x100 = x99.reshape((2, -1, 16))  # [2, N, 16]
        del x99
        x101 = c13 @ x96  # [2N, 16, 16]
        del x96
        x102 = x101.reshape((-1, 16))  # [32N, 16]
        del x101
        x103 = x102 @ c17  # [32N, 16]
        del x102
        x104 = x103.reshape((-1, 256))  # [2N, 256]
        del x103
        x105 = np.ascontiguousarray(x104.transpose((1, 0)))  # [256, 2N]
        del x104
        x106 = x105.reshape((1, 256, -1))  # [1, 256, 2N]
        del x105
        x107 = np.take(x106, c30, axis=1)  # [1, 256, 2N]
        del x106
        x108 = x107.reshape((64, 4, -1))  # [64, 4, 2N]
        del x107
        x109 = c39 @ x108  # [64, 4, 2N]
        del x108
        x110 = np.ascontiguousarray(x109.transpose((1, 0, 2)))  # [4, 64, 2N]
        del x109
        x111 = x110.reshape((4, 8, 8, -1))  # [4, 8, 8, 2N]
        del x110
        x112 = c38 @ x111  # [4, 8, 8, 2N]
        del x111
        x113 = x112.reshape((4, 8, -1))  # [4, 8, 16N]
        del x112
        x114 = c37 @ x113  # [4, 8, 16N]
        del x113
        x115 = x114.reshape((2, 2, -1))  # [2, 2, 128N]
        del x114
        x116 = c25 @ x115  # [2, 2, 128N]
        del x115
        x117 = x116.reshape((-1,))  # [512N]
        del x116
        x118 = x117 * x117  # [512N]
        del x117
        x119 = x118.reshape((2, -1))  # [2, 256N]
        del x118
        x120 = c7 @ x119  # [1, 256N]
        del x119
        x121 = np.sqrt(x120)  # [1, 256N]
        del x120
        x122 = x121.reshape((2, 8, -1))  # [2, 8, 16N]
        del x121
        x123 = c24 @ x122  # [2, 4, 16N]
        del x122
        x124 = x123.reshape((8, 8, -1))  # [8, 8, 2N]
        del x123
        x125 = c24 @ x124  # [8, 4, 2N]
        del x124
        x126 = x125.reshape((64, -1))  # [64, N]
        del x125
        x127 = x82.reshape((-1, 256))  # [N, 256]
        del x82
        x128 = np.ascontiguousarray(x127.transpose((1, 0)))  # [256, N]
        del x127
        x129 = x128.reshape((1, 256, -1))  # [1, 256, N]
        del x128
        x130 = np.take(x129, c30, axis=1)  # [1, 256, N]
        del x129
        x131 = x130.reshape((64, -1))  # [64, 4N]
        del x130
        x132 = np.ascontiguousarray(x131.transpose((1, 0)))  # [4N, 64]
        del x131
        x133 = x132.reshape((1, 4, -1, 64))  # [1, 4, N, 64]
        del x132
        x134 = x133 * c31  # [4, 4, N, 64]
        del x133
        x135 = x134.reshape((4, 4, -1))  # [4, 4, 64N]
        del x134
        x136 = c29 @ x135  # [4, 1, 64N]
        del x135
        x137 = x136.reshape((4, -1, 8))  # [4, 8N, 8]
        del x136
        x138 = x137 @ c34  # [4, 8N, 8]
        del x137
        x139 = x138.reshape((4, -1, 8, 8))  # [4, N, 8, 8]
        del x138
        x140 = c28 @ x139  # [4, N, 8, 8]
        del x139
        x141 = x140.reshape((2, 2, -1))  # [2, 2, 64N]
        del x140
        x142 = c25 @ x141  # [2, 2, 64N]
        del x141
        x143 = x142.reshape((-1,))  # [256N]
        del x142
        x144 = x143 * x143  # [256N]
        del x143
        x145 = x144.reshape((2, -1))  # [2, 128N]
        del x144
        x146 = c7 @ x145  # [1, 128N]
        del x145
        x147 = np.sqrt(x146)  # [1, 128N]
        del x146
        x148 = x147.reshape((-1, 8, 8))  # [2N, 8, 8]
        del x147
        x149 = c24 @ x148  # [2N, 4, 8]
        del x148
        x150 = x149.reshape((-1, 8))  # [8N, 8]
        del x149
        x151 = x150 @ c35  # [8N, 4]
        del x150
        x152 = x151.reshape((2, -1, 16))  # [2, N, 16]
        del x151
        x153 = x76.reshape((1, -1, 1))  # [1, N, 1]
        x154 = x100 * x153  # [2, N, 16]
        del x100
        x155 = np.abs(x154)  # [2, N, 16]
        del x154
        x156 = x155.reshape((2, -1))  # [2, 16N]
        x157 = c6 @ x156  # [1, 16N]
        del x156
        x158 = c0 @ x157  # [1, 16N]
        del x157
        x159 = x158.reshape((-1, 4, 4))  # [N, 4, 4]
        del x158
        x160 = c1 @ x159  # [N, 1, 4]
        del x159
        x161 = x160.reshape((-1, 4))  # [N, 4]
        del x160
        x162 = x161 @ c4  # [N, 1]
        del x161
        x163 = x162.reshape((-1,))  # [N]
        del x162
        x164 = x163 * c23  # [N]
        del x163
        x165 = x64 + x164  # [N]
        del x64, x164
        x166 = x152 * x153  # [2, N, 16]
        del x153, x152
        x167 = np.abs(x166)  # [2, N, 16]
        del x166
        x168 = x167.reshape((2, -1))  # [2, 16N]
        x169 = c6 @ x168  # [1, 16N]
        del x168
        x170 = c0 @ x169  # [1, 16N]
        del x169
        x171 = x170.reshape((-1, 4, 4))  # [N, 4, 4]
        del x170
        x172 = c1 @ x171  # [N, 1, 4]
        del x171
        x173 = x172.reshape((-1, 4))  # [N, 4]
        del x172
        x174 = x173 @ c4  # [N, 1]
        del x173
        x175 = x174.reshape((-1,))  # [N]
        del x174
        x176 = x175 * c23  # [N]
        del x175
        x177 = x165 + x176  # [N]
        del x165, x176
        x178 = x76.reshape((1, -1))  # [1, N]
        del x76
        x179 = x126 * x178  # [64, N]
        del x126, x178
        x180 = np.abs(x179)  # [64, N]
        del x179
        x181 = x180.reshape((2, -1))  # [2, 32N]
        x182 = c6 @ x181  # [1, 32N]
        del x181
        x183 = x182.reshape((4, -1))  # [4, 8N]
        del x182
        x184 = c36 @ x183  # [1, 8N]
        del x183
        x185 = x184.reshape((4, -1))  # [4, 2N]
        del x184
        x186 = c36 @ x185  # [1, 2N]
        del x185
        x187 = x186.reshape((2, -1))  # [2, N]
        del x186
        x188 = c6 @ x187  # [1, N]
        del x187
        x189 = c0 @ x188  # [1, N]
        del x188
        x190 = x189.reshape((-1,))  # [N]
        del x189
        x191 = x190 * c40  # [N]
        del x190
        x192 = x177 + x191  # [N]
        del x177, x191
        x193 = np.where(x192 == 0, c16, x192)  # [N]
        del x192
        x194 = x193 * c41  # [N]
        del x193
        x195 = x194.reshape((-1, 1))  # [N, 1]
        x196 = x56 + x195  # [N, 16]
        del x56, x195
        x197 = np.log(x196)  # [N, 16]
        del x196
        x198 = x197.reshape((-1, 4, 4))  # [N, 4, 4]
        del x197
        x199 = c1 @ x198  # [N, 1, 4]
        del x198
        x200 = x199.reshape((-1, 4))  # [N, 4]
        del x199
        x201 = x200 @ c4  # [N, 1]
        del x200
        x202 = x201.reshape((-1, 1, 1))  # [N, 1, 1]
        del x201
        x203 = x194.reshape((1, -1, 1))  # [1, N, 1]
        x204 = x155 + x203  # [2, N, 16]
        del x155
        x205 = np.log(x204)  # [2, N, 16]
        del x204
        x206 = x205.reshape((-1, 4, 4))  # [2N, 4, 4]
        del x205
        x207 = c1 @ x206  # [2N, 1, 4]
        del x206
        x208 = x207.reshape((-1, 4))  # [2N, 4]
        del x207
        x209 = x208 @ c4  # [2N, 1]
        del x208
        x210 = x209.reshape((2, -1))  # [2, N]
        del x209
        x211 = np.ascontiguousarray(x210.transpose((1, 0)))  # [N, 2]
        del x210
        x212 = x211.reshape((-1, 2, 1))  # [N, 2, 1]
        del x211
        x213 = x167 + x203  # [2, N, 16]
        del x167, x203
        x214 = np.log(x213)  # [2, N, 16]
        del x213
        x215 = x214.reshape((-1, 4, 4))  # [2N, 4, 4]
        del x214
        x216 = c1 @ x215  # [2N, 1, 4]
        del x215
        x217 = x216.reshape((-1, 4))  # [2N, 4]
        del x216
        x218 = x217 @ c4  # [2N, 1]
        del x217
        x219 = x218.reshape((2, -1))  # [2, N]
        del x218
        x220 = np.ascontiguousarray(x219.transpose((1, 0)))  # [N, 2]
        del x219
        x221 = x220.reshape((-1, 2, 1))  # [N, 2, 1]
        del x220
        x222 = x194.reshape((1, -1))  # [1, N]
        del x194
        x223 = x180 + x222  # [64, N]
        del x180, x222
        x224 = np.log(x223)  # [64, N]
        del x223
        x225 = x224.reshape((2, 4, -1))  # [2, 4, 8N]
        del x224
        x226 = c1 @ x225  # [2, 1, 8N]
        del x225
        x227 = x226.reshape((2, 4, -1))  # [2, 4, 2N]
        del x226
        x228 = c1 @ x227  # [2, 1, 2N]
        del x227
        x229 = x228.reshape((2, 2, -1))  # [2, 2, N]
        del x228
        x230 = np.ascontiguousarray(x229.transpose((2, 1, 0)))  # [N, 2, 2]
        del x229
        x231 = x230.reshape((-1, 4, 1))  # [N, 4, 1]
        del x230
        x232 = np.concatenate([x202, x212, x221, x231], axis=1)  # [N, 9, 1]
        del x202, x212, x221, x231
        x233 = x232.reshape((-1,))  # [9N]
        del x232
        x234 = x233 / c42  # [9N]
        del x233
        x235 = x234.reshape((1, -1, 9))  # [1, N, 9]
        del x234
        x236 = x235 - c44  # [3, N, 9]
        del x235
        x237 = x236.reshape((-1,))  # [27N]
        x238 = x236 @ c46  # [3, N, 1]
        del x236
        x239 = x238.reshape((1, -1))  # [1, 3N]
        del x238
        x240 = c0 @ x239  # [1, 3N]
        del x239
        x241 = x240.reshape((3, -1, 1))  # [3, N, 1]
        del x240
        x242 = x241 @ c45  # [3, N, 9]
        del x241
        x243 = x242.reshape((-1,))  # [27N]
        del x242
        x244 = x237 - x243  # [27N]
        del x237, x243
        x245 = x244 * x244  # [27N]
        del x244
        x246 = x245.reshape((-1, 9))  # [3N, 9]
        del x245
        x247 = x246 @ c47  # [3N, 1]
        del x246
        x248 = x247.reshape((1, -1))  # [1, 3N]
        del x247
        x249 = c0 @ x248  # [1, 3N]
        del x248
        x250 = np.sqrt(x249)  # [1, 3N]
        del x249
        x251 = x250.reshape((-1,))  # [3N]
        del x250
        x252 = x251 * c49  # [3N]
        del x251
        x253 = x252.reshape((3, -1))  # [3, N]
        del x252
        x254 = np.ascontiguousarray(x253.transpose((1, 0)))  # [N, 3]
        del x253
        return {'scores': x254}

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
    return outputs['scores']
