#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace release {

/// Reads a file of tests/fixtures/checkpoint-v1.
inline std::vector<std::byte> read_fixture(const std::string& name) {
  const std::string path = FIXTURES "/checkpoint-v1/" + name;
  std::vector<std::byte> bytes(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

}  // namespace release
