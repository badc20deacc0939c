//! The tables through which NVTX hands its calls to a tool.

constants! {
    NVTX_ETID_CALLBACKS: u32 = 1;
    NVTX_CB_MODULE_CORE: u32 = 1;
    NVTX_CB_MODULE_CORE2: u32 = 5;
    NVTX_CBID_CORE_MarkEx: usize = 1;
    NVTX_CBID_CORE_MarkA: usize = 2;
    NVTX_CBID_CORE_MarkW: usize = 3;
    NVTX_CBID_CORE_RangeStartEx: usize = 4;
    NVTX_CBID_CORE_RangeStartA: usize = 5;
    NVTX_CBID_CORE_RangeStartW: usize = 6;
    NVTX_CBID_CORE_RangeEnd: usize = 7;
    NVTX_CBID_CORE_RangePushEx: usize = 8;
    NVTX_CBID_CORE_RangePushA: usize = 9;
    NVTX_CBID_CORE_RangePushW: usize = 10;
    NVTX_CBID_CORE_RangePop: usize = 11;
    NVTX_CBID_CORE2_DomainMarkEx: usize = 1;
    NVTX_CBID_CORE2_DomainRangeStartEx: usize = 2;
    NVTX_CBID_CORE2_DomainRangeEnd: usize = 3;
    NVTX_CBID_CORE2_DomainRangePushEx: usize = 4;
    NVTX_CBID_CORE2_DomainRangePop: usize = 5;
    NVTX_CBID_CORE2_DomainRegisterStringA: usize = 10;
    NVTX_CBID_CORE2_DomainRegisterStringW: usize = 11;
    NVTX_CBID_CORE2_DomainCreateA: usize = 12;
    NVTX_CBID_CORE2_DomainCreateW: usize = 13;
    NVTX_MESSAGE_TYPE_ASCII: u32 = 1;
    NVTX_MESSAGE_TYPE_UNICODE: u32 = 2;
    NVTX_MESSAGE_TYPE_REGISTERED: u32 = 3;
    NVTX_NO_PUSH_POP_TRACKING: i32 = -2;
}

structs! {
    NvtxExportTableCallbacks { struct_size: usize, GetModuleFunctionTable: usize }
    nvtxEventAttributes_t { version: u16, size: u16, _looks: [u32; 7], messageType: u32, message: usize }
}
