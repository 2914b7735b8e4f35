#pragma once

#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

/// Reads the header of every image, and scales each camera to the size of its images. If any image matches its camera
/// only after rotation by its orientation tag, the tags of all images are applied. If the sizes do not decide,
/// compare_orientations() does. Throws one InputError that lists
/// every image that is missing, is unreadable or has a different aspect ratio than its camera.
void fit_cameras_to_images(const Threads& threads, PosedImages& images);

}  // namespace rayknit::pipeline
