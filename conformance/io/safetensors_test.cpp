#include "conformance/io/safetensors.hpp"

#include <cstring>

#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

TensorFile parse(std::string_view bytes) {
  return read_safetensors(
      [&](std::span<std::byte> out) {
        ASSERT_LE(out.size(), bytes.size());
        std::ranges::copy(std::as_bytes(std::span(bytes).first(out.size())), out.begin());
        bytes.remove_prefix(out.size());
      },
      bytes.size());
}

std::string file_of(const std::string& header, const std::string& data = "") {
  std::string length(8, 0);
  const std::uint64_t size = header.size();
  std::memcpy(length.data(), &size, sizeof size);
  return length + header + data;
}

TEST(Safetensors, ReadsBytesLaidOutAsTheFormatDescribes) {
  const TensorFile file = parse(file_of(
      R"({"b":{"dtype":"F8_E4M3FNUZ","shape":[],"data_offsets":[2,3]},"__metadata__":{"op":"beta"},)"
      R"("a":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}  )",
      "\xC0\x3F\x40"));
  EXPECT_EQ(file.tensors.at("a").at(0), 1.5);
  EXPECT_EQ(file.tensors.at("b").at(0), 1);
  EXPECT_EQ(file.metadata.at("op"), "beta");
}

TEST(Safetensors, AnFp4ShapeCountsElementsAndTheLowHalfComesFirst) {
  const TensorFile file =
      parse(file_of(R"({"a":{"dtype":"F4","shape":[2,2],"data_offsets":[0,2]},)"
                    R"("scale":{"dtype":"F8_E8M0","shape":[2],"data_offsets":[2,4]},)"
                    R"("i":{"dtype":"I8","shape":[1],"data_offsets":[4,5]},)"
                    R"("u":{"dtype":"U8","shape":[1],"data_offsets":[5,6]}})",
                    "\x71\x3C\x01\x81\xFE\xFE"));
  EXPECT_EQ(file.tensors.at("a"), Tensor(DType::e2m1, {2, 2}, {0.5, 6, -2, 1.5}));
  EXPECT_THAT(file.tensors.at("scale").values(), ElementsAre(0x1p-126, 4));
  EXPECT_EQ(file.tensors.at("i").at(0), -2);
  EXPECT_EQ(file.tensors.at("u").at(0), 254);
}

TEST(Safetensors, EveryTypeComesBackAndEveryTruncationIsRefused) {
  Tensors tensors = {{"empty", Tensor(DType::f32, {2, 0})}};
  for (const std::string_view name : dtype_names)
    tensors[std::string(name)] = Tensor(*dtype_named(name), {4}, {1, 0, 1, 1});
  const Scratch scratch;
  write_safetensors(scratch / "file", {{"key", "value"}}, tensors);
  EXPECT_EQ(read_safetensors(scratch / "file").tensors, tensors);
  const std::string bytes = read_text(scratch / "file", 1 << 20);
  for (std::size_t size = 0; size < bytes.size(); size += 7)
    EXPECT_THAT(refusal([&] { parse(bytes.substr(0, size)); }), HasSubstr("truncated"));
}

TEST(Safetensors, ABadHeaderIsRefusedBeforeAnythingIsAllocated) {
  const auto with = [](const std::string& entry) {
    return refusal([&] { parse(file_of(R"({"x":{)" + entry + "}}", "1234")); });
  };
  EXPECT_THAT(with(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])"),
              HasSubstr("tensor 'x': shape [2] of f32 needs 8 bytes"));
  EXPECT_THAT(with(R"("dtype":"F4","shape":[8,1],"data_offsets":[0,4])"),
              HasSubstr("tensor 'x': has shape [8,1], but the last axis of e2m1 must be even"));
  EXPECT_THAT(with(R"("dtype":"F4","shape":[4],"data_offsets":[0,4])"),
              HasSubstr("shape [4] of e2m1 needs 2 bytes"));
  EXPECT_THAT(with(R"("dtype":"C64","shape":[1],"data_offsets":[0,4])"),
              HasSubstr("unknown dtype 'C64'"));
  EXPECT_THAT(with(R"("dtype":"U8","shape":[-4],"data_offsets":[0,4])"), HasSubstr("non-negative"));
  EXPECT_THAT(with(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])"),
              HasSubstr("larger than"));
  EXPECT_THAT(with(R"("dtype":"U8","shape":[100000000000],"data_offsets":[0,100000000000])"),
              HasSubstr("truncated"));
  EXPECT_THAT(with(R"("dtype":"U8","shape":[2],"data_offsets":[2,4])"),
              HasSubstr("starts at byte 2"));
  EXPECT_THAT(with(R"("dtype":"U8","shape":[2],"data_offsets":[0,2])"), HasSubstr("2 bytes after"));
  EXPECT_THAT(with(R"("dtype":"U8","dtype":"U8")"), HasSubstr("twice"));
  EXPECT_THAT(with(R"("shape":)" + std::string(100000, '[')), HasSubstr("nested deeper"));
  EXPECT_THAT(refusal([] { parse("a,b,beta\n1,2,0.5\n"); }), HasSubstr("not a safetensors file"));
}

TEST(Files, AWriteThatFailsLeavesTheOldFileAndNothingElse) {
  const Scratch scratch;
  write_text(scratch / "file", "old");
  const auto half = [](const Sink& sink) {
    sink(std::as_bytes(std::span("new")));
    reject("the disk is full");
  };
  EXPECT_THAT(refusal([&] { write_file(scratch / "file", half); }),
              HasSubstr("file: the disk is full"));
  EXPECT_EQ(read_text(scratch / "file", 100), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.folder()), {}), 1);
}

}  // namespace
}  // namespace lastbit::testing
