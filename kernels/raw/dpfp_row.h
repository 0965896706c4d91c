// The DPFP feature map of one row and its backward pass, written once for all backends. A row is
// processed by the lanes of a SIMD vector, or by the threads of a warp.
//
// Like element_math.h, this file has no include guard and no namespace. It needs that file's
// definitions, associative_memory_args.h, and:
//   BATON_ROW_FUNCTION, BATON_LAMBDA   the attributes of functions and lambdas
//   ForEachVector(size, body)          calls body(first, lane_count) for the vectors of [0, size)
//   LoadElements(array, index, lane_count, type = fp32), and StoreElements(x, array, ...) likewise
//   SumLanes(x)                        returns the sum over all lanes to every lane
//   SynchronizeLanes()                 makes each lane's stores visible to the other lanes
//
// Extend the key x [key_dim] by x[i - key_dim] = -x[i]. For shift = 1 to kDpfpOrder, the features
//
//   (2 shift - 2) key_dim + i:   relu(x[i]) relu(x[i - shift])
//   (2 shift - 1) key_dim + i:   relu(-x[i]) relu(-x[i - shift])
//
// form a pair. The one that the sign of x[i] selects is relu(x[i] x[i - shift]), and the other is
// zero, so the code computes one product per pair.

BATON_ROW_FUNCTION void StoreScalar(float x, void* array, int64_t index,
                                    raw::DataType type = raw::DataType::kFloat32) {
  ForEachVector(1, [&](int /*first*/, auto lane_count) BATON_LAMBDA {
    StoreElements(Broadcast(x), array, index, lane_count, type);
  });
}

// The pairs of one shift, for the key elements from `column` on.
template <typename LaneCount>
struct FeaturePair {
  // Returns the selected elements of `array` [row_count, feature_count] in `row`.
  BATON_ROW_FUNCTION Real LoadSelected(const void* array, int64_t row,
                                       raw::DataType type = raw::DataType::kFloat32) const {
    const int64_t index = GetIndex(row);
    return Select(is_negative, LoadElements(array, index + key_dim, lane_count, type),
                  LoadElements(array, index, lane_count, type));
  }

  // Stores the pair's features times `factor`, including the zeros.
  BATON_ROW_FUNCTION void StoreScaled(float factor, void* array, int64_t row,
                                      raw::DataType type = raw::DataType::kFloat32) const {
    const int64_t index = GetIndex(row);
    const Real x = value * Broadcast(factor);
    StoreElements(Select(is_negative, Broadcast(0.0F), x), array, index, lane_count, type);
    StoreElements(Select(is_negative, x, Broadcast(0.0F)), array, index + key_dim, lane_count,
                  type);
  }

  BATON_ROW_FUNCTION int64_t GetIndex(int64_t row) const {
    return row * (raw::kDpfpExpansion * key_dim) + (2 * (shift - 1) * key_dim + column);
  }

  Real value;  // The selected feature.
  Mask is_negative;
  int key_dim, shift, column;
  LaneCount lane_count;
};

class DpfpRow {
 public:
  // `scratch` has map.GetScratchSize() elements, and must outlive this object.
  BATON_ROW_FUNCTION DpfpRow(const raw::FeatureMapArgs& map, int64_t row, float* scratch)
      : key_dim_(static_cast<int>(map.key_dim)),
        sample_(row / map.rows_per_sample),
        key_(scratch + raw::kDpfpOrder) {
    const float* key = map.keys + row * map.key_stride;
    ForEachVector(key_dim_, [&](int column, auto lane_count) BATON_LAMBDA {
      StoreElements(LoadElements(key, column, lane_count), key_, column, lane_count);
    });
    for (int shift = 1; shift <= raw::kDpfpOrder; ++shift) {
      int column = -shift;
      float sign = 1;
      for (; column < 0; column += key_dim_) sign = -sign;
      StoreScalar(sign * key[column], key_, -shift);
    }
    SynchronizeLanes();
    if (map.normalizes_features) {
      const float norm = sqrtf(ComputeSquaredNorm());
      is_unit_vector_ = norm >= raw::kMinFeatureNorm;
      scale_ = 1 / (is_unit_vector_ ? norm : static_cast<float>(raw::kMinFeatureNorm));
    }
    if (map.has_denominator) {
      normalizer_ = ComputeDot(map.key_sum, sample_) + static_cast<float>(raw::kNormalizerEpsilon);
    }
  }

  BATON_ROW_FUNCTION int64_t sample() const { return sample_; }
  BATON_ROW_FUNCTION float normalizer() const { return normalizer_; }

  // Calls body(FeaturePair) for all of the row's features.
  template <typename Body>
  BATON_ROW_FUNCTION void ForEachPair(const Body& body) const {
    ForEachVector(key_dim_, [&](int column, auto lane_count) BATON_LAMBDA {
      const Real x = LoadElements(key_, column, lane_count);
      for (int shift = 1; shift <= raw::kDpfpOrder; ++shift) {
        const Real product = x * LoadElements(key_, column - shift, lane_count);
        const Real value = Select(IsNegative(product), Broadcast(0.0F), product);
        body(FeaturePair<decltype(lane_count)>{value * Broadcast(scale_), IsNegative(x), key_dim_,
                                               shift, column, lane_count});
      }
    });
  }

  // Returns the sum over the features of feature * get_factor(FeaturePair).
  template <typename GetFactor>
  BATON_ROW_FUNCTION float SumProducts(const GetFactor& get_factor) const {
    Real sum = Broadcast(0.0F);
    ForEachPair([&](const auto& pair) BATON_LAMBDA { sum = sum + pair.value * get_factor(pair); });
    return SumLanes(sum);
  }

  BATON_ROW_FUNCTION float ComputeSquaredNorm() const {
    return SumProducts([](const auto& pair) BATON_LAMBDA { return pair.value; });
  }

  // Returns the dot product of the features with `row` of `array` [row_count, feature_count].
  BATON_ROW_FUNCTION float ComputeDot(const void* array, int64_t row,
                                      raw::DataType type = raw::DataType::kFloat32) const {
    return SumProducts([&](const auto& pair)
                           BATON_LAMBDA { return pair.LoadSelected(array, row, type); });
  }

  // Stores the key's gradient from key_grad[offset] on, given the selected features' gradients
  // get_grad(FeaturePair). A feature is linear in each of its two key elements, so
  // x[i] * (gradient of x[i]) is the sum of feature * gradient over the pairs that contain x[i].
  template <typename GetGrad>
  BATON_ROW_FUNCTION void StoreKeyGrad(const GetGrad& get_grad, void* key_grad, int64_t offset,
                                       raw::DataType type) const {
    // The normalization removes the gradient's component along the features.
    const float projection = is_unit_vector_ ? SumProducts(get_grad) : 0;
    ForEachPair([&](const auto& pair) BATON_LAMBDA {
      StoreElements(pair.value * (get_grad(pair) - Broadcast(projection) * pair.value),
                    GetTerms(pair.shift), pair.column, pair.lane_count);
    });
    SynchronizeLanes();
    for (int shift = 1; shift <= raw::kDpfpOrder; ++shift) {
      for (int column = 0; column < shift; ++column) {
        const float term = GetTerms(shift)[column < key_dim_ ? column : column % key_dim_];
        StoreScalar(term, GetTerms(shift), key_dim_ + column);
      }
    }
    SynchronizeLanes();
    ForEachVector(key_dim_, [&](int column, auto lane_count) BATON_LAMBDA {
      Real sum = Broadcast(0.0F);
      for (int shift = 1; shift <= raw::kDpfpOrder; ++shift) {
        sum = sum + LoadElements(GetTerms(shift), column, lane_count) +
              LoadElements(GetTerms(shift), column + shift, lane_count);
      }
      // If x is zero then so is the sum, and relu's derivative at zero is zero.
      const Real x = LoadElements(key_, column, lane_count);
      const Real divisor =
          Select(IsNegative(x), x, Select(IsNegative(Broadcast(0.0F) - x), x, Broadcast(1.0F)));
      StoreElements(sum / divisor, key_grad, offset + column, lane_count, type);
    });
  }

 private:
  // Returns scratch memory [key_dim + kDpfpOrder] for the pairs of `shift`, extended periodically.
  BATON_ROW_FUNCTION float* GetTerms(int shift) const {
    return key_ + key_dim_ + (shift - 1) * (key_dim_ + raw::kDpfpOrder);
  }

  int key_dim_;
  int64_t sample_;
  float* key_;  // Valid at [-kDpfpOrder, key_dim).
  float scale_ = 1;
  bool is_unit_vector_ = false;
  float normalizer_ = 1;
};
