#include "rayknit/estimation/kernels/warp_ransac.h"
#include "rayknit/estimation/problems/absolute_pose.h"
#include "rayknit/estimation/problems/epipolar.h"
#include "rayknit/estimation/problems/homography.h"

RAYKNIT_KERNEL(estimation::FindConsensus<rayknit::estimation::FundamentalProblem>);
RAYKNIT_KERNEL(estimation::FindConsensus<rayknit::estimation::EssentialProblem>);
RAYKNIT_KERNEL(estimation::FindConsensus<rayknit::estimation::EpipoleProblem>);
RAYKNIT_KERNEL(estimation::FindConsensus<rayknit::estimation::HomographyProblem>);
RAYKNIT_KERNEL(estimation::FindConsensus<rayknit::estimation::AbsolutePoseProblem>);
RAYKNIT_KERNEL(estimation::FindConsensus<rayknit::estimation::PoseAndFocalLengthProblem>);
