// Runs a fuzzer's entry point on its corpus, which keeps each input that once found a fault.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

TEST(OCTILE_FUZZER, SurvivesItsCorpus) {
  std::filesystem::path corpus = OCTILE_SOURCE_DIR "/tests/fuzz/corpus";
  corpus /= ::testing::UnitTest::GetInstance()->current_test_suite()->name();
  ASSERT_FALSE(std::filesystem::is_empty(corpus));
  for (const auto &entry : std::filesystem::directory_iterator(corpus)) {
    std::ifstream file(entry.path(), std::ios::binary);
    std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    EXPECT_NO_THROW(LLVMFuzzerTestOneInput(bytes.data(), bytes.size())) << entry.path();
  }
}
