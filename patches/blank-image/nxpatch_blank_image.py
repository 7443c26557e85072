"""Images whose pixels sum to 0. Added by `nxpatch apply blank-image`."""

import torch

PIXELS = 5  # the place of pixel_values among the arguments of forward


class _Balanced(torch.Tensor):
    """Pixels that pass NxDI's test for an image, `sum() != 0`, unless they are all 0."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # results are plain tensors

    def sum(self, *args, **kwargs):
        return super().sum(*args, **kwargs) if args or kwargs else self.count_nonzero()


def _marked(pixels):
    balanced = torch.is_tensor(pixels) and pixels.sum() == 0
    return pixels.as_subclass(_Balanced) if balanced else pixels


class SeesBalancedImages:
    """Goes before an image-to-text model in a list of bases."""

    def forward(self, *args, **named):
        if len(args) > PIXELS:
            args = (*args[:PIXELS], _marked(args[PIXELS]), *args[PIXELS + 1 :])
        elif "pixel_values" in named:
            named["pixel_values"] = _marked(named["pixel_values"])
        return super().forward(*args, **named)
