#pragma once

#include "rayknit/synthetic/options.h"
#include "rayknit/synthetic/world.h"

namespace rayknit::synthetic {

/// A walled courtyard with a small temple. It has the typical cases of stereo: brick and marble, nearly textureless
/// plaster, curved surfaces, thin poles and occlusion.
class Courtyard : public World {
 public:
  /// `seed` changes the textures and the positions of the movable objects. `kind` may add objects.
  explicit Courtyard(std::uint32_t seed, SceneKind kind = SceneKind::courtyard);

 private:
  void add_curved_objects();
  void add_thin_objects();
};

}  // namespace rayknit::synthetic
