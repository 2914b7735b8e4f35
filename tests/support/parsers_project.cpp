// Samples of meshes, surveys, and the files that one run leaves for another.

#include "rayknit/io/colmap_database.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/gcp_list.h"
#include "rayknit/io/image_lists.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/io/model_state.h"
#include "rayknit/pipeline/report/report.h"
#include "rayknit/pipeline/workspace/manifest.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "support/parser_catalog.h"
#include "support/raw_bytes.h"

namespace rayknit {
namespace {

const CoordinateSystem sample_coordinate_system{.geodetic_origin = Vec3d{48.75, -2.25, 101.5}};

std::string print_mesh_file(const Path& path) {
  const MeshFileContents mesh = read_mesh_file(get_single_thread_pool(), path);
  return ValuePrinter::print_values(mesh.vertices, mesh.triangles);
}

void add_mesh_samples(SampleCatalog& catalog) {
  catalog.set_parser_name("obj");
  catalog.add("mesh.obj",
              "# A quad\nmtllib a.mtl\no quad\nv 0 0 1.5 1 0.5 0\nv 1 0 1.5\nv 1 1 2 1.0\nv 0 1e0 -2.25\nvt 0 1\n"
              "vn 0 0 1\nf 1/1/1 2//1 3/1 4\nf -1 -2 -3\n",
              print_mesh_file);

  catalog.set_parser_name("stl");
  catalog.add("text.stl",
              "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 1.5\nvertex 1 0 1.5\nvertex 0 1e0 -2.25\nendloop\n"
              "endfacet\nendsolid a\n",
              print_mesh_file);
  catalog.add("binary.stl",
              std::string(80, ' ') +
                  to_raw_bytes(1, Vec3f{0, 0, 1}, Vec3f{0, 0, 1}, Vec3f{1, 0, 1}, Vec3f{0, 1, 2}, std::uint16_t{0}),
              print_mesh_file);

  catalog.set_parser_name("ply");
  catalog.add("text.ply",
              "ply\nformat ascii 1.0\ncomment A quad\nelement vertex 4\nproperty float x\nproperty float y\n"
              "property float z\nproperty uchar red\nelement face 1\nproperty list uchar int vertex_indices\n"
              "property list uchar float texcoord\nend_header\n0 0 1.5 255\n1 0 1.5 7\n1 1 2 0\n0 1 -2.25 9\n"
              "4 0 1 2 3 2 0.5 0.25\n",
              print_mesh_file);

  TexturedMesh mesh{{1, 2, 3}, {{{}, {}, "jpeg"}}, sample_coordinate_system};
  for (const Vec3f position : {Vec3f{0, 0, 1}, {1, 0, 1}, {0, 1, 2}})
    mesh.parts[0].vertices.push_back({position, {position.x, position.y}});
  mesh.parts[0].triangles.push_back({0, 1, 2});
  catalog.set_parser_name("glb");
  catalog.add("textured.glb", capture_written_bytes([&](const Path& path) { write_glb(path, mesh); }),
              [](const Path& path) {
                const TexturedMesh result = read_textured_glb(path);
                return ValuePrinter::print_values(result.origin, result.parts[0].triangles, result.parts[0].jpeg);
              });
}

void add_survey_samples(SampleCatalog& catalog) {
  static const std::vector<std::string> names = {"a.jpg", "château 1.JPG", "sub/c.png"};
  const auto read_marks = [](const Path& path) {
    const io::GcpList list = io::read_gcp_list(get_single_thread_pool(), path, names);
    return ValuePrinter::print_values(list.crs, list.points, list.unknown_images);
  };
  catalog.set_parser_name("gcp");
  catalog.add(
      "gcp_list.txt",
      "EPSG:32617\n500010.5 4500020.25 101.5 10 20.5 a.jpg p1\n500010.5 4500020.25 101.5 30 8 château 1.JPG p1\n"
      "500030 4500001 NaN 5 6 c.png\n12 13.5 a.jpg end\n500040 4500002 99 1 2 other.jpg p2\n",
      read_marks);
  catalog.add("gcp.csv", "+proj=utm +zone=17\nx,y,z,column,row,image,name\n10.5,20.25,,10,20.5,\"a.jpg\",p1\n",
              read_marks);

  const auto read_gps = [](const Path& path) {
    std::vector<std::string> warnings;
    return read_priors(get_single_thread_pool(), path, names, /*is_gps=*/true, warnings);
  };
  catalog.set_parser_name("gps");
  catalog.add("geo.txt", "EPSG:4326\na.jpg 2.29 48.77 101.5 0 0 0 0.02 0.05\nchâteau 1.JPG 2.3 48.78 99.5\n", read_gps);
  catalog.add("exiftool.csv",
              "SourceFile,GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSAltitude,Accuracy,Yaw\n"
              "a.jpg,48.77,South,2.29,101.5,0.5,10\nchâteau 1.JPG,-,-,-,-,-,-\nsub/c.png,48.78,South,2.3,99.5,1.5,20\n",
              read_gps);
}

Model make_sample_model() {
  Model model;
  model.cameras[1] = Camera::from(Pinhole{64, 48, 50.5, 51, 32, 24});
  model.images.push_back({7, 1, "a.jpg", {{1, {0, 0, 0}}, {0.5, 0, 0}}, {{{10.5, 20.25}, 4}}});
  model.images.push_back({9, 1, "b.jpg", {{1, {0, 0, 0}}, {0, 0, 2}}, {{{1, 2}, 4}}});
  model.points.push_back({4, {0.1, 0.2, 3}, {255, 0, 7}, 0.5, {{7, 0}, {9, 0}}});
  model.coordinate_system = sample_coordinate_system;
  return model;
}

template <class T>
std::string reserialize_state(const Path& path) {
  T value;
  io::deserialize_state(read_file(path), value);
  return io::serialize_state(value);
}

void add_model_state_samples(SampleCatalog& catalog) {
  catalog.set_parser_name("coordinate-system");
  catalog.add(std::string(io::coordinate_system_file_name), io::format_coordinate_system_file(make_sample_model()),
              [](const Path& path) {
                const CoordinateSystem system =
                    io::read_coordinate_system_file(path.parent_path(), make_sample_model());
                if (!system.geodetic_origin) throw InputError("the file states no origin for this model");
                return std::pair(system.geodetic_origin, io::read_header_coordinate_system(path).geodetic_origin);
              });

  catalog.set_parser_name("model-state");
  catalog.add("model.state", io::serialize_state(make_sample_model()), [](const Path& path) {
    Model model;
    io::deserialize_state(read_file(path), model);
    for (const auto& [id, camera] : model.cameras) std::ignore = camera.paraxial();
    return model;
  });
  const TemporaryDirectory directory;
  write_colmap_model(get_single_thread_pool(), directory.path(), make_sample_model(), ModelEncoding::binary);
  catalog.add("bundle.state", io::serialize_state(read_bundle(get_single_thread_pool(), directory.path())),
              reserialize_state<BundleFile>);
}

void write_sample_database(const Path& path) {
  {
    io::ColmapDatabase database(path, io::SqliteMode::create);
    io::SqliteTransaction transaction = database.begin_transaction();
    const std::uint32_t camera_id = database.add_camera({make_sample_model().cameras.at(1), true});
    for (const char* name : {"a.jpg", "b.jpg"}) {
      database.write_features(database.add_image({0, name, camera_id, Vec3d{48.75, 2.25, 100}}),
                              std::array{FeatureKeypoint{10.5f, 20}}, std::vector<io::DatabaseDescriptor>(1));
    }
    const TwoViewGeometry geometry{.pair = {}, .configuration = PairConfiguration::calibrated, .inliers = {{0, 0}}};
    database.add_matches({1, 2}, geometry.inliers);
    database.add_geometry({1, 2}, geometry);
    transaction.commit();
  }
  // With the smallest pages, fewer mutations hit unused bytes.
  io::SqliteConnection(path, io::SqliteMode::create)
      .execute("PRAGMA journal_mode = OFF; PRAGMA page_size = 512; VACUUM");
}

std::string print_database(const Path& path) {
  const io::ColmapDatabase database(path, io::SqliteMode::read);
  std::string text = ValuePrinter::print_values(database.has_multi_sensor_rigs(), database.count_keypoints());
  for (const auto& [id, camera] : database.read_cameras()) text += ValuePrinter::print_values(id, camera.camera);
  for (const io::DatabaseImage& image : database.read_images()) {
    text += ValuePrinter::print_values(image.name, image.gps_position, database.read_keypoints(image.id).size(),
                                       database.read_descriptors(image.id));
  }
  for (const io::MatchTable table : {io::MatchTable::putative, io::MatchTable::verified}) {
    for (const io::ImageIdPair pair : database.list_pairs(table))
      text += ValuePrinter::print_values(database.read_matches(table, pair).transform(std::ranges::size));
  }
  return text;
}

std::string make_sample_report() {
  Report report;
  report.input.emplace();
  report.features.emplace();
  report.map.emplace().cameras = {make_sample_model().cameras.at(1)};
  report.adjust.emplace();
  report.georeference.emplace();
  report.stereo.emplace();
  report.fuse.emplace().points = 1;
  report.track.emplace().quality.confidences = {0.5f};
  report.mesh.emplace();
  report.texture.emplace();
  report.map_export.emplace();
  std::string json = report.json();
  std::erase_if(json, [](char character) { return character == ' ' || character == '\n'; });
  return json;
}

std::string print_workspace_manifest(const Path& path) {
  pipeline::check_workspace_format(path.parent_path());
  std::string text;
  for (const auto& [name, record] : pipeline::read_manifest(path.parent_path()))
    text += ValuePrinter::print_values(name, record.owner, record.signature.size);
  if (!text.contains("fused.ply fuse 1")) throw InputError("the manifest does not list an unedited fused.ply");
  return text;
}

void add_workspace_samples(SampleCatalog& catalog) {
  catalog.set_parser_name("manifest");
  catalog.add(std::string(pipeline::manifest_name),
              "5 20 1700000000 \"stereo\" \"images/a \\\"1\\\".jpg\"\n0 100 -1 \"fuse\" \"fused.ply\"",
              print_workspace_manifest);
  // Without a manifest, these files identify the results of release 0.1.
  const SampleFiles legacy_files = {
      {"report.json", R"({"peak_gpu_memory_bytes":0,"stages":{"stereo":{},"fuse":{"points":1},"mesh":{}}})"},
      {"fused.ply",
       "ply\nformat binary_little_endian 1.0\nelement vertex 1\nproperty float x\nproperty float y\n"
       "property float z\nend_header\n" +
           to_raw_bytes(Vec3f{0, 0, 1})}};
  for (const auto& [name, bytes] : legacy_files) catalog.add(name, bytes, print_workspace_manifest, legacy_files);

  catalog.set_parser_name("report");
  catalog.add("stages.json", make_sample_report(), [](const Path& path) {
    const std::string json = read_file(path);
    const std::string merged_json = Report().json(json);
    if (const std::optional<Report> report = pipeline::parse_report(json)) return merged_json + report->json();
    throw InputError("the file is not a report");
  });
}

}  // namespace

void add_project_samples(SampleCatalog& catalog) {
  for (const auto add_samples : {add_mesh_samples, add_survey_samples, add_model_state_samples, add_workspace_samples})
    add_samples(catalog);
  catalog.set_parser_name("colmap-database");
  catalog.add("database.db", capture_written_bytes(write_sample_database), print_database);
}

}  // namespace rayknit
