#pragma once

// Lookup of the masks and depth priors of posed images.

#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

/// Fills `images.mask_paths`, and keeps the paths that the input names itself. The mask of a.jpg is a.jpg.png,
/// a.mask.png, a.png or a_mask.png in `mask_directory`; or else cameraID.png or mask.png there; or else a.jpg.png,
/// a.mask.png or dynamic_mask_a.png beside the image. Any image extension can replace .png.
/// An empty `mask_directory` means `images.default_mask_directory`.
/// Throws InputError if no image has a mask, although `mask_directory` is set or the default directory contains images.
void find_masks(PosedImages& images, const Path& mask_directory);

/// Decodes a mask whose zero pixels are excluded. A file named dynamic_mask_* has the opposite convention, and is
/// inverted.
Photo read_mask(const Path& path);

/// Fills `images.depth_prior_paths`. The depth prior of a.jpg is a.jpg or a, with a suffix that read_depth_file()
/// supports, or a/disp.dmb, in `depth_directory`. If `depth_directory` is empty, the paths that the input names are
/// kept. Throws InputError if no image has a depth prior.
void find_depth_priors(PosedImages& images, const Path& depth_directory);

}  // namespace rayknit::pipeline
